// Plays raw 40x30 frames through every call, and prints all that comes back as JSON lines.
// whole_hosts.py does the same in Python.
//
//     replay BUNDLE FRAMES STATE

#include <fstream>

#include "json.hpp"

namespace {

template <class Key, class Value>
std::ostream& operator<<(std::ostream& out, const std::map<Key, Value>& entries) {
    const char* separator = "";
    out << '{';
    for (const auto& [key, value] : entries) {
        out << std::exchange(separator, ",") << '"' << key << "\":" << value;
    }
    return out << '}';
}

std::ostream& operator<<(std::ostream& out, const edge_tta::Retention& kept) {
    return out << '{' << FIELD(kept, scores) << FIELD(kept, source) << FIELD(kept, trend)
               << FIELD(kept, by_class) << FIELD(kept, trend_by_class)
               << "\"rounds\":" << kept.rounds << '}';
}

template <class Value>
std::ostream& operator<<(std::ostream& out, const std::optional<Value>& value) {
    return value ? out << *value : out << "null";
}

void print(const edge_tta::Stats& stats) {
    const edge_tta::Health& health = stats.health;
    std::cout << '{' << FIELD(stats, frames) << FIELD(stats, learned_frames)
              << FIELD(stats, accepted_frames) << FIELD(stats, forward_passes)
              << FIELD(stats, backward_passes) << FIELD(stats, updates) << FIELD(stats, resets)
              << FIELD(stats, skipped_frames) << "\"health\":{" << FIELD(health, shifted)
              << FIELD(health, drift) << FIELD(health, active) << FIELD(health, retention)
              << FIELD(health, agreement) << FIELD(health, frozen_agreement)
              << "\"reason\":" << std::quoted(health.reason) << ",\"events\":[";
    for (const edge_tta::Event& event : health.events) {
        std::cout << (&event == health.events.data() ? "{" : ",{") << FIELD(event, frame)
                  << "\"kind\":" << std::quoted(event.kind)
                  << ",\"reason\":" << std::quoted(event.reason) << '}';
    }
    std::cout << "]}}\n";
}

void replay(edge_tta::Adapter camera, const char* frames, const char* state) {
    std::ifstream file(frames, std::ios::binary);
    char pixels[40 * 30 * 3];
    const edge_tta::Frame frame{pixels, sizeof pixels, 40, 30};
    for (int number = 0; file.read(pixels, sizeof pixels); ++number) {
        const auto answers = number % 5 == 0 ? edge_tta::Answers::both : edge_tta::Answers::adapted;
        const auto result =
            number % 2 == 0 ? camera(frame, answers) : camera.predict(frame, answers);
        if (number % 4 == 1) camera.learn();
        print_result(result);

        if (number == 10) camera.reset();
        if (number == 20) camera.freeze();
        if (number == 25) camera.unfreeze();
        if (number == 50) camera.mark_home();
        if (number == 35) camera.save(state);
        if (number == 45) camera.load(state);
        if (number % 10 == 0) print(camera.stats());
    }
    std::cout << list(camera.parameters()) << '\n';
    print(camera.stats());
}

}  // namespace

int main(int, char** arguments) {
    std::cout << std::boolalpha << std::setprecision(17);
    const edge_tta::Model model = edge_tta::load(arguments[1], {"cpu", "numpy", 1});
    std::cout << std::quoted(model.task()) << '\n' << list(model.labels()) << '\n';
    std::cout << std::quoted(model.device()) << '\n' << std::quoted(model.kernels()) << '\n';

    const edge_tta::AdapterOptions tent{{"window", 2},         {"lr", 0.01},   {"nesterov", true},
                                        {"reset", "periodic"}, {"period", 60}, {"momentum", {}}};
    replay(model.adapter(), arguments[2], arguments[3]);
    replay(model.adapter("auto", {{"window", 4}, {"entropy_limit", 2}, {"remember", 8}}),
           arguments[2], arguments[3]);
    replay(model.adapter("tent", tent), arguments[2], arguments[3]);
    replay(model.adapter("sar", {{"window", 4}, {"entropy_limit", 1}}), arguments[2], arguments[3]);
}
