// Adapts on a video, URL or camera, and prints the adapted answer beside the frozen one.
//
//     camera_host resnet18.tta street.mp4
//     camera_host yolox.tta street.mp4           # a detector's boxes are x1 y1 x2 y2
//     camera_host resnet18.tta 0 camera.state    # carries on from the last run; Ctrl-C saves

#include <csignal>
#include <cstdio>
#include <edge_tta/opencv.hpp>
#include <opencv2/videoio.hpp>

namespace {

volatile std::sig_atomic_t stopping = 0;

cv::VideoCapture open_source(const std::string& source) {
    const bool is_index = !source.empty() && source.size() < 4 &&
                          source.find_first_not_of("0123456789") == std::string::npos;
    // Left to choose, OpenCV would search the USB bus for a file name that was mistyped.
    cv::VideoCapture capture =
        is_index ? cv::VideoCapture(std::stoi(source)) : cv::VideoCapture(source, cv::CAP_FFMPEG);
    if (!capture.isOpened()) {
        throw std::runtime_error("Cannot open the source. Give a video, a URL or a camera index.");
    }
    capture.set(cv::CAP_PROP_ORIENTATION_AUTO, 1);  // the default differs between releases
    return capture;
}

// A classifier's class, the labels or boxes that were found, or the shapes of a raw model's
// outputs.
void print(const edge_tta::Answer& answer) {
    const char* separator = "";
    for (std::size_t i = 0; i < answer.labels.size(); ++i) {
        std::printf("%s%.2f %s", std::exchange(separator, ", "), answer.scores[i],
                    answer.labels[i].c_str());
        if (answer.boxes.empty()) continue;
        const edge_tta::Box& box = answer.boxes[i];
        std::printf(" [%.0f %.0f %.0f %.0f]", box.x1, box.y1, box.x2, box.y2);
    }
    for (const edge_tta::Output& output : answer.outputs) {
        std::printf("%s%s %s", std::exchange(separator, ", "), output.name.c_str(),
                    output.dtype.c_str());
        for (const std::intmax_t side : output.shape) std::printf("[%jd]", side);
    }
    if (answer.labels.empty() && answer.outputs.empty()) {
        std::printf(answer.answered ? "nothing" : "no answer");
    }
}

void run(const std::string& bundle, const std::string& source, const std::filesystem::path& state) {
    edge_tta::set_log_callback([](edge_tta::LogLevel, const std::string& message) {
        std::fprintf(stderr, "edge-tta: %s\n", message.c_str());
    });
    const edge_tta::Model model = edge_tta::load(bundle);
    edge_tta::Adapter camera = model.adapter();
    if (!state.empty()) {
        if (std::filesystem::exists(state)) camera.load(state);
        camera.save(state);  // a path that won't do fails now, and not after hours of learning
    }

    cv::VideoCapture capture = open_source(source);
    std::signal(SIGINT, [](int) { stopping = 1; });
    std::signal(SIGTERM, [](int) { stopping = 1; });
    cv::Mat image;
    for (unsigned long number = 0; !stopping && capture.read(image); ++number) {
        const auto result = camera.predict(edge_tta::view(image), edge_tta::Answers::both);
        std::printf("%lu\t", number);
        print(result);
        std::printf("\tfrozen: ");
        print(*result.frozen);
        std::printf("\n");
        camera.learn();  // after the answer has been acted on
    }

    if (!state.empty()) camera.save(state);
    std::fflush(stdout);
    const edge_tta::Stats stats = camera.stats();
    std::fprintf(stderr, "%ju frames, and it learned from %ju. Adaptation is %s: %s.\n",
                 std::uintmax_t{stats.frames}, std::uintmax_t{stats.learned_frames},
                 stats.health.active ? "active" : "idle", stats.health.reason.c_str());
}

}  // namespace

int main(int count, char** arguments) {
    if (count != 3 && count != 4) {
        std::fprintf(stderr, "Usage: %s BUNDLE VIDEO|URL|CAMERA_INDEX [STATE]\n", arguments[0]);
        return 2;
    }
    try {
        run(arguments[1], arguments[2], count == 4 ? arguments[3] : "");
    } catch (const std::exception& error) {
        std::fprintf(stderr, "Error: %s\n", error.what());
        return 2;
    }
}
