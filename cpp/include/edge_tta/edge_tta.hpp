// edge-tta: a vision model that adapts to its camera, one frame at a time, with no labels.
//
//     edge_tta::Model model = edge_tta::load("resnet18.tta");  // made by `edge-tta export`
//     edge_tta::Adapter camera = model.adapter();              // one for each stream
//     for (;;) {
//         edge_tta::Frame frame{pixels.data(), pixels.size(), 640, 480};
//         edge_tta::Result result = camera(frame);             // answers, then learns
//         std::cout << result.label << ' ' << result.confidence << '\n';
//     }
//
// Ownership. Whatever a call returns is yours, and frees itself. An Adapter keeps its model alive,
// so destroy the two in any order. Your pixels are only read, and only during the call.
//
// Threads. Create, call and destroy any object on any thread. Adapters of one model can run at the
// same time, and calls on one adapter take turns. Do not move or destroy an object while another
// thread is calling it.
//
// Failures. Every failure is an edge_tta::Error (or std::bad_alloc). A call that is refused for
// its arguments changes nothing.
//
// The process. Its signal handlers, locale and environment variables stay as they were. Objects
// may be static, but let every call end before main() does. A child made by fork() must exec()
// before it uses this library.
//
// Later releases may append fields to structs, and add values to enums, kinds of Event and types
// of OptionValue. They may reword any message or reason. Text is UTF-8.

#ifndef EDGE_TTA_EDGE_TTA_HPP
#define EDGE_TTA_EDGE_TTA_HPP

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#define EDGE_TTA_API __attribute__((visibility("default")))

namespace edge_tta {

// what() names the cause and the next step.
class EDGE_TTA_API Error : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

// Starts the runtime from `environment`: the folder of the virtual or conda environment where the
// edge-tta package is installed. An empty path means the folder named by the variable
// EDGE_TTA_ENVIRONMENT or, without that, the one this library was built with.
//
// Calling it is optional, since load() calls start(). The runtime lasts as long as the process, so
// once it has started, naming another folder throws. After a wrong folder you may try another.
EDGE_TTA_API void start(const std::filesystem::path& environment = {});

enum class LogLevel { debug, info, warning, error };
using LogCallback = std::function<void(LogLevel level, const std::string& message)>;

// Sends the messages of every model and adapter to `callback`. With none, warnings and errors go
// to stderr. It can be set at any time, and once this returns, the old one is no longer running.
//
// The callback runs on the thread that caused the message, one message at a time. It must not call
// this library. Whatever it throws is dropped.
EDGE_TTA_API void set_log_callback(LogCallback callback);

enum class PixelOrder {
    bgr,   // 3 bytes a pixel. Read where it lies; the others are first converted to it
    rgb,   // 3 bytes a pixel
    grey,  // 1 byte a pixel
    nv12,  // rows of Y, then half as many rows of U, V pairs. Even sides
    yuyv,  // Y, U, Y, V for each two pixels, as USB cameras give. Even width
};

// What the Y, U and V of an NV12 or YUYV frame mean. Its bytes and its size can't tell, so ask the
// driver or the decoder: `v4l2-ctl --get-fmt-video` and `ffprobe` both print it.
enum class YuvColours {
    unstated,    // read as bt601, with one warning if the frame is HD
    bt601,       // Y from 16 to 235. Most USB cameras, at any size, and video below HD
    bt709,       // Y from 16 to 235. Most HD video, as from an IP camera
    bt601_full,  // Y from 0 to 255. Decoded JPEG and MJPEG
    bt709_full,  // Y from 0 to 255
};

// In pixels, from the top left corner of a frame.
struct Region {
    int x = 0, y = 0, width = 0, height = 0;
};

struct Box {
    float x1 = 0, y1 = 0, x2 = 0, y2 = 0;
};

// A view of your pixels, at any resolution. For a cv::Mat, see <edge_tta/opencv.hpp>.
struct Frame {
    const void* data = nullptr;  // the top left pixel
    std::size_t size = 0;        // bytes that can be read from `data`; too few is an error
    int width = 0;
    int height = 0;
    PixelOrder order = PixelOrder::bgr;
    std::size_t stride = 0;  // bytes from the start of one row to the next; 0 means no padding

    // Only for NV12 whose U, V rows do not start at data + height * stride.
    const void* chroma = nullptr;
    std::size_t chroma_size = 0;
    std::size_t chroma_stride = 0;  // 0 means the same as the Y rows

    YuvColours colours = YuvColours::unstated;    // only for NV12 and YUYV
    std::optional<Region> region = std::nullopt;  // the part to read, which crop() sets

    // This frame, with `region` set to a part that may start and end at any pixel. Nothing is
    // copied, and only that part is converted. A crop's boxes and crops count from its own corner.
    [[nodiscard]] EDGE_TTA_API Frame crop(const Region& part) const;  // throws if it reaches out
    // The pixels that a detector's box touches. It throws if there are none.
    [[nodiscard]] EDGE_TTA_API Frame crop_to(const Box& box) const;
};

// One of a raw model's outputs, as its source model gives it.
struct Output {
    std::string name;
    std::vector<std::int64_t> shape;
    std::string dtype;            // such as "float32", "float16", "int64", "uint8" or "bool"
    std::vector<std::byte> data;  // row-major, with no padding

    // A copy of `data` as numbers. It throws unless that is their type.
    template <class Number>
    std::vector<Number> values() const {
        static_assert(std::is_arithmetic_v<Number>);
        std::string wanted = std::is_signed_v<Number> ? "int" : "uint";
        if (std::is_floating_point_v<Number>) wanted = "float";
        wanted += std::to_string(8 * sizeof(Number));
        if (std::is_same_v<Number, bool>) wanted = "bool";
        if (wanted != dtype) {
            throw Error("The output " + name + " holds " + dtype + ", not " + wanted +
                        ". Ask for that type, or read its data.");
        }
        const auto* first = reinterpret_cast<const Number*>(data.data());
        return std::vector<Number>(first, first + data.size() / sizeof(Number));
    }
};

// What the model says of one frame. Whatever its task lacks is empty.
struct Answer {
    // The first of `indices`, `labels` and `scores`; or -1, "" and 0 if nothing was found.
    int index = -1;
    std::string label;
    float confidence = 0;

    std::vector<float> probabilities;  // for each class; a detector's are its best boxes' scores
    std::vector<float> logits;

    // All that was found, best first: a classifier's one class, the labels that reach the option
    // "threshold", or a class for each box.
    std::vector<int> indices = {};  // into Model::labels()
    std::vector<std::string> labels = {};
    std::vector<float> scores = {};
    std::vector<Box> boxes = {};  // a detector's, in the frame's pixels

    std::vector<Output> outputs = {};  // a raw model's, in its own order

    bool answered = false;  // false if even the frozen model's output was not finite
    bool adapted = false;   // false if this is the frozen model's own answer

    const Output& output(const std::string& name) const {
        std::string names;
        for (const Output& each : outputs) {
            if (each.name == name) return each;
            names += (names.empty() ? "" : ", ") + each.name;
        }
        throw Error("The answer has no output " + name + ". " +
                    (names.empty() ? "Only a raw model has outputs, and only if `answered`."
                                   : "Choose from " + names + "."));
    }
};

struct Result : Answer {
    std::optional<Answer> frozen;  // what the model says without adaptation, given Answers::both
};

enum class Answers { adapted, both };  // `both` can cost a second forward pass

struct Event {
    std::uint64_t frame = 0;  // the count of answered frames when it happened
    std::string kind;         // "shifted", "clean", "active", "backed_off" or "reset"
    std::string reason;
};

// From 0 to 1 (fully retained), by name, such as "log_tlr". docs/forgetting.md defines all six.
using Scores = std::map<std::string, double>;

// How well the bundle's probe set is still known, as of the last whole round over it.
struct Retention {
    std::uint64_t rounds = 0;  // until the first ends, `scores` are the frozen model's
    Scores scores;
    Scores source;                   // what the frozen model scores
    Scores trend;                    // the change for each round, over the last three
    std::map<int, Scores> by_class;  // by index into Model::labels()
    std::map<int, Scores> trend_by_class;
};

// What a stream can say of itself without labels.
struct Health {
    std::optional<bool> shifted;  // empty where the method or the bundle can't tell, or can't yet
    std::optional<double> drift;  // of the input from the source; a shift begins at 1
    bool active = false;          // whether adaptation shapes the answers
    std::string reason;           // why it does, or doesn't
    std::vector<Event> events;    // the latest, oldest first

    std::optional<Retention> retention;  // given a probe set, and a method that takes steps

    // On a fixed camera under a shift: the share of home's answers that are expected to survive it,
    // from 0 to 1, for the model that answers and for the frozen one.
    std::optional<double> agreement;
    std::optional<double> frozen_agreement;
};

struct Stats {
    std::uint64_t frames = 0;           // answered
    std::uint64_t learned_frames = 0;   // taken into the statistics or a window
    std::uint64_t accepted_frames = 0;  // entered a loss, having passed the method's filters
    std::uint64_t forward_passes = 0;   // those that the method needed
    std::uint64_t backward_passes = 0;
    std::uint64_t updates = 0;         // optimiser steps
    std::uint64_t resets = 0;          // made by the reset policy, whole or selective
    std::uint64_t skipped_frames = 0;  // dropped for non-finite values
    Health health;
};

// The value of an adapter's option: a bool, a number or text. An empty one means the default.
class OptionValue {
public:
    using Variant = std::variant<std::monostate, bool, std::int64_t, double, std::string>;

    OptionValue() = default;
    OptionValue(const char* text) : value_(std::string(text)) {}
    OptionValue(std::string text) : value_(std::move(text)) {}
    OptionValue(std::nullptr_t) = delete;

    template <class Number, std::enable_if_t<std::is_arithmetic_v<Number>, int> = 0>
    OptionValue(Number number) {
        if constexpr (std::is_same_v<Number, bool>) {
            value_ = number;
        } else if constexpr (std::is_integral_v<Number>) {
            value_ = static_cast<std::int64_t>(number);
        } else {
            value_ = static_cast<double>(number);
        }
    }

    const Variant& value() const noexcept { return value_; }

private:
    Variant value_;
};

// For example {{"threshold", 0.4}, {"remember", 16}, {"reset", "asr"}}. See docs/methods.md.
using AdapterOptions = std::map<std::string, OptionValue>;

// One stream's state. It can be moved but not copied; calling one that was moved from throws.
class EDGE_TTA_API Adapter {
public:
    Adapter(Adapter&&) noexcept;
    Adapter& operator=(Adapter&&) noexcept;
    ~Adapter();

    // Answers a frame, then learns from it. If adaptation itself fails, that is logged and not
    // thrown: the frozen model answers for a while, and stats().health says so.
    Result operator()(const Frame& frame, Answers answers = Answers::adapted);

    // What calling it on each crop in turn gives. They may differ in size and in pixel order, and
    // there may be none. A bad one throws before any is answered or learned from.
    std::vector<Result> batch(const std::vector<Frame>& crops, Answers answers = Answers::adapted);

    // The two halves, so that you can act on the answer first. learn() does not need your pixels.
    // Nothing is learned from a frame if another predict() comes before learn().
    Result predict(const Frame& frame, Answers answers = Answers::adapted);
    void learn();

    Stats stats() const;

    // The scale, then the shift, of every norm layer in running order. Like save(), it first
    // learns from a predicted frame that is still waiting. load(), reset() and freeze() drop it.
    std::vector<float> parameters();

    // Writes all that was learned, atomically, and over no file but an earlier state.
    void save(const std::filesystem::path& state);
    // Carries on from a state of the same model and method. A failed load changes nothing.
    void load(const std::filesystem::path& state);
    // Forgets all that was learned. Only stats() carries on.
    void reset();
    // Says that the frames which follow are good ones. They replace those that it remembers.
    void mark_home();

    // Stop and restart learning. Answers still use what was learned.
    void freeze();
    void unfreeze();

private:
    friend class Model;
    struct Impl;
    explicit Adapter(std::unique_ptr<Impl> impl) noexcept;
    std::unique_ptr<Impl> impl_;
};

struct LoadOptions {
    std::string device = "auto";   // where the graphs run, such as "cpu"
    std::string kernels = "auto";  // the back end for the adaptation maths, such as "numpy"
    int threads = 0;               // for the graphs; 0 means every core
};

class Model;

// Opens a bundle: a folder made by `edge-tta export`.
[[nodiscard]] EDGE_TTA_API Model load(const std::filesystem::path& bundle,
                                      const LoadOptions& options = {});

// Read-only weights. Copies are cheap and share them; calling one that was moved from throws.
class EDGE_TTA_API Model {
public:
    // A fresh state for one stream. "auto" is the method to use. It learns nothing while the input
    // looks unshifted, unless given {{"always", true}}. Others include "frozen", "tent" and "sar".
    [[nodiscard]] Adapter adapter(const std::string& method = "auto",
                                  const AdapterOptions& options = {}) const;

    std::string task() const;  // "classify", "multilabel", "detect" or "raw"
    std::vector<std::string> labels() const;
    std::string device() const;  // what "auto" came to
    std::string kernels() const;

private:
    friend Model load(const std::filesystem::path&, const LoadOptions&);
    struct Impl;
    explicit Model(std::shared_ptr<const Impl> impl) noexcept;
    std::shared_ptr<const Impl> impl_;
};

}  // namespace edge_tta

#endif
