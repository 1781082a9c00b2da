// The public interface, as calls into the Python package. Only this file includes pybind11.

#include <pybind11/pybind11.h>

#include <cstring>
#include <edge_tta/edge_tta.hpp>
#include <mutex>

#include "build_facts.hpp"
#include "environment.hpp"
#include "frame.hpp"
#include "interpreter.hpp"
#include "log.hpp"

namespace fs = std::filesystem;
namespace py = pybind11;
using namespace py::literals;

namespace edge_tta {
namespace {

// The namespace of bridge.py. It is set once, under the GIL, and never freed.
PyObject* bridge_names = nullptr;

py::object bridge(const char* name) { return py::handle(bridge_names)[name]; }

// Neither direction can fail on bytes that aren't UTF-8, which a path may hold.
py::object to_python(const std::string& text) {
    return py::bytes(text).attr("decode")("utf-8", "surrogateescape");
}

std::string to_text(py::handle text) {
    return py::bytes(text.attr("encode")("utf-8", "backslashreplace"));
}

// Paths follow the interpreter's own encoding, which a host's Python may have set otherwise.
py::object to_python(const fs::path& path) {
    return py::module_::import("os").attr("fsdecode")(py::bytes(path.native()));
}

py::object to_python(const OptionValue& option) {
    return std::visit(
        [](const auto& value) -> py::object {
            using Value = std::decay_t<decltype(value)>;
            if constexpr (std::is_same_v<Value, std::monostate>) {
                return py::none();
            } else if constexpr (std::is_same_v<Value, std::string>) {
                return to_python(value);
            } else {
                return py::cast(value);
            }
        },
        option.value());
}

py::object to_python(const detail::Plane& plane) {
    if (plane.data == nullptr) return py::none();
    return py::memoryview::from_memory(plane.data, static_cast<py::ssize_t>(plane.extent));
}

py::object to_python(const Frame& frame) {
    const auto [order, colours, part, pixels, chroma] = detail::layout_of(frame);
    return bridge("picture")(order, colours, frame.height, frame.width,
                             py::make_tuple(part.x, part.y, part.width, part.height),
                             to_python(pixels), pixels.stride, to_python(chroma), chroma.stride);
}

// An array's bytes in row-major order, taken as values.
template <class Value>
std::vector<Value> unpack(py::handle array) {
    const py::bytes packed = array.attr("tobytes")();
    const std::string_view bytes = packed;
    std::vector<Value> values(bytes.size() / sizeof(Value));
    void* first = values.data();
    if (!values.empty()) std::memcpy(first, bytes.data(), bytes.size());
    return values;
}

template <class Value = float>
std::vector<Value> to_floats(py::handle array) {
    static_assert(std::is_same_v<Value, float> || sizeof(Value) == 4 * sizeof(float));  // a Box
    return unpack<Value>(array.attr("astype")("float32"));
}

std::vector<std::string> to_texts(py::handle source) {
    std::vector<std::string> texts;
    for (const py::handle text : source) texts.push_back(to_text(text));
    return texts;
}

std::vector<Output> to_outputs(py::handle source) {
    std::vector<Output> outputs;
    for (const py::handle name : source) {
        const py::object array = source[name];
        Output output{to_text(name), {}, to_text(array.attr("dtype").attr("name")), {}};
        if (output.dtype == "object") {  // its bytes would be pointers
            throw Error("The output " + output.name +
                        " holds text, and C++ takes only numbers. Export the model without it.");
        }
        for (const py::handle side : array.attr("shape")) {
            output.shape.push_back(side.cast<std::int64_t>());
        }
        output.data = unpack<std::byte>(array);
        outputs.push_back(std::move(output));
    }
    return outputs;
}

template <class Value>
std::optional<Value> to_optional(py::handle value) {
    return value.is_none() ? std::nullopt : std::optional(value.cast<Value>());
}

Answer to_answer(py::handle result) {
    return {result.attr("index").cast<int>(),
            to_text(result.attr("label")),
            result.attr("confidence").cast<float>(),
            to_floats(result.attr("probabilities")),
            to_floats(result.attr("logits")),
            unpack<int>(result.attr("indices").attr("astype")("intc")),
            to_texts(result.attr("labels")),
            to_floats(result.attr("scores")),
            to_floats<Box>(result.attr("boxes")),
            to_outputs(result.attr("outputs")),
            result.attr("answered").cast<bool>(),
            result.attr("adapted").cast<bool>()};
}

Result to_result(py::handle result) {
    const py::object frozen = result.attr("frozen");
    return {to_answer(result), frozen.is_none() ? std::nullopt : std::optional(to_answer(frozen))};
}

Scores to_scores(py::handle source) {
    Scores scores;
    for (const py::handle name : source) scores[to_text(name)] = source[name].cast<double>();
    return scores;
}

std::map<int, Scores> to_class_scores(py::handle source) {
    std::map<int, Scores> scores;
    for (const py::handle index : source) scores[index.cast<int>()] = to_scores(source[index]);
    return scores;
}

std::optional<Retention> to_retention(py::handle source) {
    if (source.is_none()) return std::nullopt;
    return Retention{source.attr("rounds").cast<std::uint64_t>(),
                     to_scores(source.attr("scores")),
                     to_scores(source.attr("source")),
                     to_scores(source.attr("trend")),
                     to_class_scores(source.attr("by_class")),
                     to_class_scores(source.attr("trend_by_class"))};
}

Health to_health(py::handle source) {
    Health health{to_optional<bool>(source.attr("shifted")),
                  to_optional<double>(source.attr("drift")),
                  source.attr("active").cast<bool>(),
                  to_text(source.attr("reason")),
                  {},
                  to_retention(source.attr("retention")),
                  to_optional<double>(source.attr("agreement")),
                  to_optional<double>(source.attr("frozen_agreement"))};
    for (const py::handle event : source.attr("events")) {
        health.events.push_back({event.attr("frame").cast<std::uint64_t>(),
                                 to_text(event.attr("kind")), to_text(event.attr("reason"))});
    }
    return health;
}

std::string describe(const py::error_already_set& error) {
    try {
        if (bridge_names != nullptr) return to_text(bridge("describe")(error.value()));
    } catch (const py::error_already_set&) {
        // Python is too unwell to run that, as when memory has run out.
    }
    return error.what();
}

// The one way into Python. `body` must return no Python object, and no exception that holds one
// gets out, since both would outlive the GIL.
template <class Body>
auto in_python(Body body) {
    const detail::Gil gil;
    try {
        return body();
    } catch (const py::error_already_set& error) {
        throw Error(describe(error));
    } catch (const std::runtime_error& error) {  // ours, or a conversion that pybind11 refused
        throw Error(error.what());
    }
}

// A Python object that any thread can destroy, at any time.
class Owned {
public:
    explicit Owned(py::object object) : object_(object.release()) {}
    Owned(const Owned&) = delete;
    Owned& operator=(const Owned&) = delete;

    ~Owned() {
        if (!detail::can_destroy_objects()) return;
        const detail::Gil gil;
        object_.dec_ref();
        PyGC_Collect();  // a model's weights sit in a reference cycle, and C++ frees memory at once
    }

    py::object attr(const char* name) const { return object_.attr(name); }

private:
    py::handle object_;
};

template <class Pointer>
const Owned& object_of(const Pointer& impl) {
    if (!impl) throw Error("This Model or Adapter was moved from. Use the one it was moved to.");
    return impl->object;
}

Result answer(const Owned& adapter, const char* method, const Frame& frame, Answers answers) {
    return in_python([&] {
        return to_result(
            adapter.attr(method)(to_python(frame), "with_frozen"_a = answers == Answers::both));
    });
}

template <class... Paths>
void tell(const Owned& adapter, const char* method, const Paths&... paths) {
    in_python([&] { adapter.attr(method)(to_python(paths)...); });
}

void run_bridge() {
    py::dict names("__name__"_a = "edge_tta_bridge");
    const py::module_ builtins = py::module_::import("builtins");
    builtins.attr("exec")(
        builtins.attr("compile")(detail::built::bridge_source, "<edge_tta bridge.py>", "exec"),
        names);
    bridge_names = names.release().ptr();
}

// A plain C function, since py::cpp_function would share state with ONNX Runtime's pybind11.
PyObject* forward_log(PyObject*, PyObject* arguments) {
    int level = 0;
    const char* message = nullptr;
    if (!PyArg_ParseTuple(arguments, "iy", &level, &message)) return nullptr;
    PyThreadState* state = PyEval_SaveThread();
    const bool delivered = detail::deliver_log(level, message);
    PyEval_RestoreThread(state);
    return PyBool_FromLong(delivered);
}

py::object log_function() {
    static PyMethodDef definition{"forward_log", forward_log, METH_VARARGS, nullptr};
    PyObject* function = PyCFunction_New(&definition, nullptr);
    if (function == nullptr) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(function);
}

// How far start() has come. Each step is taken once, and one that fails can be tried again.
struct Progress {
    std::mutex mutex;
    std::optional<detail::Environment> entered;
    bool imported = false;
};

void enter_environment(Progress& progress, const fs::path& given, bool own_interpreter) {
    if (progress.entered) {
        if (given.empty() || progress.entered->is(given)) return;
        throw Error("Cannot change to the Python environment " + given.string() +
                    ": this process already uses " + progress.entered->describe() +
                    ". Call edge_tta::start before anything else, and with one folder.");
    }
    if (progress.imported && given.empty()) return;
    const auto environment = detail::Environment::choose(given);
    if (environment.is_default && !own_interpreter && bridge("has_package")().cast<bool>()) return;
    environment.check();
    bridge("enter")(to_python(environment.folder), to_python(environment.describe()),
                    own_interpreter);
    progress.entered = environment;
}

}  // namespace

void start(const fs::path& environment) {
    static Progress& progress =
        *new Progress;  // never destroyed, so it outlives the host's statics
    const bool own_interpreter = detail::ensure_interpreter();
    in_python([&] {
        std::unique_lock lock(progress.mutex, std::defer_lock);
        {
            const py::gil_scoped_release released;  // whoever has the lock needs the GIL to finish
            lock.lock();
        }
        if (bridge_names == nullptr) {
            detail::keep_the_hosts_sigint();
            run_bridge();
            detail::watch_for_finalisation();
        }
        enter_environment(progress, environment, own_interpreter);
        if (progress.imported) return;
        // Modules made with older pybind11 remember the thread state that imported them. An
        // unmatched Ensure keeps it alive; in a host's Python that could block finalisation.
        if (own_interpreter) PyGILState_Ensure();
        bridge("import_package")(log_function(), own_interpreter);
        detail::watch_for_exit();
        progress.imported = true;
    });
}

struct __attribute__((visibility("hidden"))) Model::Impl {
    Owned object;
};

struct __attribute__((visibility("hidden"))) Adapter::Impl {
    Owned object;
};

Model load(const fs::path& bundle, const LoadOptions& options) {
    start();
    return in_python([&] {
        py::object model =
            bridge("edge_tta")
                .attr("load")(
                    to_python(bundle), "device"_a = to_python(options.device),
                    "kernels"_a = to_python(options.kernels),
                    "threads"_a = options.threads == 0 ? py::none() : py::cast(options.threads));
        return Model(std::shared_ptr<const Model::Impl>(new Model::Impl{Owned(std::move(model))}));
    });
}

Model::Model(std::shared_ptr<const Impl> impl) noexcept : impl_(std::move(impl)) {}

Adapter Model::adapter(const std::string& method, const AdapterOptions& options) const {
    return in_python([&] {
        py::dict keywords;
        for (const auto& [name, value] : options) keywords[to_python(name)] = to_python(value);
        py::object adapter = object_of(impl_).attr("adapter")(to_python(method), **keywords);
        return Adapter(
            std::unique_ptr<Adapter::Impl>(new Adapter::Impl{Owned(std::move(adapter))}));
    });
}

std::string Model::task() const {
    return in_python([&] { return to_text(object_of(impl_).attr("task")); });
}

std::vector<std::string> Model::labels() const {
    return in_python([&] { return to_texts(object_of(impl_).attr("labels")); });
}

std::string Model::device() const {
    return in_python([&] { return to_text(object_of(impl_).attr("device")); });
}

std::string Model::kernels() const {
    return in_python([&] { return to_text(object_of(impl_).attr("kernels")); });
}

Adapter::Adapter(std::unique_ptr<Impl> impl) noexcept : impl_(std::move(impl)) {}
Adapter::Adapter(Adapter&&) noexcept = default;
Adapter& Adapter::operator=(Adapter&&) noexcept = default;
Adapter::~Adapter() = default;

Result Adapter::operator()(const Frame& frame, Answers answers) {
    return answer(object_of(impl_), "__call__", frame, answers);
}

std::vector<Result> Adapter::batch(const std::vector<Frame>& crops, Answers answers) {
    const Owned& adapter = object_of(impl_);
    return in_python([&] {
        py::list pictures;
        for (const Frame& crop : crops) {
            try {
                pictures.append(to_python(crop));
            } catch (const Error& error) {
                throw Error("Crop " + std::to_string(pictures.size()) + " of the batch is bad. " +
                            error.what());
            }
        }
        std::vector<Result> results;
        for (const py::handle result :
             adapter.attr("batch")(pictures, "with_frozen"_a = answers == Answers::both)) {
            results.push_back(to_result(result));
        }
        return results;
    });
}

Result Adapter::predict(const Frame& frame, Answers answers) {
    return answer(object_of(impl_), "predict", frame, answers);
}

Stats Adapter::stats() const {
    return in_python([&] {
        const py::object stats = object_of(impl_).attr("stats");
        const auto count = [&](const char* name) { return stats.attr(name).cast<std::uint64_t>(); };
        return Stats{
            count("frames"),         count("learned_frames"),  count("accepted_frames"),
            count("forward_passes"), count("backward_passes"), count("updates"),
            count("resets"),         count("skipped_frames"),  to_health(stats.attr("health"))};
    });
}

std::vector<float> Adapter::parameters() {
    return in_python([&] { return to_floats(object_of(impl_).attr("parameters")); });
}

void Adapter::learn() { tell(object_of(impl_), "learn"); }
void Adapter::save(const fs::path& state) { tell(object_of(impl_), "save", state); }
void Adapter::load(const fs::path& state) { tell(object_of(impl_), "load", state); }
void Adapter::reset() { tell(object_of(impl_), "reset"); }
void Adapter::mark_home() { tell(object_of(impl_), "mark_home"); }
void Adapter::freeze() { tell(object_of(impl_), "freeze"); }
void Adapter::unfreeze() { tell(object_of(impl_), "unfreeze"); }

}  // namespace edge_tta
