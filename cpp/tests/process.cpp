// Starting up, failing, logging, and leaving the host's process as it was.

#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include <clocale>
#include <cstdlib>
#include <fstream>
#include <set>
#include <sstream>

#include "support.hpp"

namespace fs = std::filesystem;

namespace {

volatile sig_atomic_t interrupts = 0;

auto process_settings() {
    std::vector<void (*)(int)> handlers;
    std::vector<int> flags;
    sigset_t blocked;
    pthread_sigmask(SIG_SETMASK, nullptr, &blocked);
    for (int number = 1; number < NSIG; ++number) {
        struct sigaction action{};
        if (sigaction(number, nullptr, &action) != 0) continue;  // one of the C library's own
        handlers.push_back(action.sa_handler);
        flags.push_back(action.sa_flags & (SA_SIGINFO | SA_RESTART | SA_ONSTACK | SA_RESETHAND));
        flags.push_back(sigismember(&blocked, number));
    }
    std::set<std::string> variables;
    for (char** each = environ; *each != nullptr; ++each) variables.insert(*each);
    return std::tuple(handlers, flags, variables, std::string(std::setlocale(LC_ALL, nullptr)));
}

void check_that_work_leaves_the_process_alone() {
    setenv("LANG", "C.UTF-8", 1);  // which Python would otherwise make the locale
    const auto [handlers, flags, variables, locale] = process_settings();
    auto camera = eager_adapter(tiny_model());
    learn_from(camera, 0, 2);
    camera.save(scratch() / "camera.state");
    const auto after = process_settings();
    CHECK(std::get<0>(after) == handlers && std::get<1>(after) == flags);
    CHECK(std::get<2>(after) == variables);
    CHECK(std::get<3>(after) == locale);
}

std::string text_of(const fs::path& file) {
    std::ostringstream text;
    text << std::ifstream(file).rdbuf();
    return text.str();
}

}  // namespace

TEST(default_signal_handlers_stay) {
    for (const int number : {SIGINT, SIGPIPE, SIGXFSZ}) signal(number, SIG_DFL);
    check_that_work_leaves_the_process_alone();
}

TEST(the_hosts_signal_handlers_stay) {
    for (const int number : {SIGINT, SIGTERM, SIGPIPE}) {
        signal(number, [](int) { interrupts = interrupts + 1; });
    }
    setenv("LD_LIBRARY_PATH", "/the/hosts/own", 1);
    setenv("PYTHONHOME", "/meant/for/another/python", 1);
    check_that_work_leaves_the_process_alone();
    raise(SIGINT);
    CHECK(interrupts == 1);
    CHECK(tiny_model().labels().size() == 3);
}

TEST(wrong_environments_throw_and_a_right_one_then_works) {
    const fs::path folder = fs::canonical(scratch());
    const fs::path packages = folder / "lib" / ("python" PYTHON_VERSION);
    CHECK_THROWS(edge_tta::start("/no/such/venv"), "/no/such/venv (given to edge_tta::start): No");
    CHECK_THROWS(edge_tta::start(PYTHON_EXECUTABLE),
                 PYTHON_EXECUTABLE " (given to edge_tta::start): it is not a folder");

    fs::create_directories(folder / "lib/python2.7/site-packages");
    CHECK_THROWS(edge_tta::start(folder), "it has no " + packages.string());

    fs::create_directories(packages / "site-packages");
    std::ofstream(folder / "pyvenv.cfg") << "include-system-site-packages = false\n";
    CHECK_THROWS(edge_tta::start(folder), "edge-tta is not installed in");
    CHECK_THROWS(edge_tta::start(folder), (packages / "site-packages").string());

    setenv("EDGE_TTA_ENVIRONMENT", "/no/such/venv", 1);
    CHECK_THROWS(tiny_model(), "/no/such/venv (named by EDGE_TTA_ENVIRONMENT)");

    edge_tta::start(PYTHON_ENVIRONMENT);
    edge_tta::start(PYTHON_ENVIRONMENT "/lib/../");
    CHECK(tiny_model().adapter()(picture(0).frame()).index >= 0);
    CHECK_THROWS(edge_tta::start(folder), "already uses");
}

TEST(a_broken_install_throws) {
    const fs::path folder = scratch();
    const fs::path packages = folder / "lib" / ("python" PYTHON_VERSION) / "site-packages";
    fs::create_directories(packages / "edge_tta");
    std::ofstream(folder / "pyvenv.cfg") << "include-system-site-packages = false\n";
    std::ofstream(packages / "edge_tta/__init__.py") << "import numpy\n";
    CHECK_THROWS(edge_tta::start(folder), "No module named");
    CHECK_THROWS(tiny_model(), "with its dependencies");
}

TEST(bad_bundles_states_and_options_throw) {
    const fs::path folder = scratch();
    CHECK_THROWS(edge_tta::load(folder / "absent.tta"), "absent.tta does not exist. Make a bundle");
    CHECK_THROWS(edge_tta::load(folder / "\xff.tta"), "does not exist");
    CHECK_THROWS(edge_tta::load(folder), "is not a bundle");
    fs::copy(TINY_BUNDLE, folder / "cut.tta");
    fs::resize_file(folder / "cut.tta/forward.onnx", 100);
    CHECK_THROWS(edge_tta::load(folder / "cut.tta"), "is damaged: forward.onnx");
    CHECK_THROWS(edge_tta::load(TINY_BUNDLE, {"abacus"}), "Unknown device 'abacus'");
    CHECK_THROWS(edge_tta::load(TINY_BUNDLE, {"cpu", "slide rule"}), "Unknown kernels");
    CHECK_THROWS(tiny_model(-1), "not -1");

    const auto model = tiny_model();
    CHECK(error_of([&] { (void)model.adapter("magic"); }).rfind("Unknown method 'magic'", 0) == 0);
    CHECK_THROWS(model.adapter("tent", {{"windows", 4}}), "Unknown option 'windows'");
    CHECK_THROWS(model.adapter("tent", {{"window", 2.5}}), "not 2.5");
    CHECK_THROWS(model.adapter("tent", {{"window", true}}), "not True");
    CHECK_THROWS(model.adapter("tent", {{"reset", "often"}}), "not 'often'");
    CHECK_THROWS(model.adapter("tent", {{"method", "sar"}}), "TypeError: ");

    auto camera = eager_adapter(model);
    const auto learned = learn_from(camera, 0, 2);
    CHECK_THROWS(camera.load(TINY_BUNDLE "/manifest.json"), "Cannot load");
    CHECK_THROWS(camera.save(folder / "cut.tta/manifest.json"), "will not be overwritten");
    CHECK_THROWS(camera.save(folder / "absent/camera.state"), "does not exist");
    CHECK(camera.parameters() == learned);
}

TEST(paths_need_not_be_ascii) {
    const fs::path folder = scratch();
    fs::copy(TINY_BUNDLE, folder / "modèle 模型.tta");
    auto camera = edge_tta::load(folder / "modèle 模型.tta").adapter();
    camera.save(folder / "état.state");
    CHECK(fs::exists(folder / "état.state"));
    CHECK_THROWS(camera.load(folder / "状态"), "状态 does not exist");
}

TEST(logs_reach_the_callback_or_stderr) {
    const fs::path errors = scratch() / "stderr";
    std::vector<std::pair<edge_tta::LogLevel, std::string>> messages;
    edge_tta::set_log_callback([&](edge_tta::LogLevel level, const std::string& message) {
        messages.emplace_back(level, message);
        throw 1;
    });
    const auto model = tiny_model();
    CHECK(messages.size() == 1 && messages[0].first == edge_tta::LogLevel::info);
    CHECK_HAS(messages[0].second, "Device auto chose");
    messages.clear();

    const int original = dup(STDERR_FILENO);
    dup2(creat(errors.c_str(), 0600), STDERR_FILENO);
    const auto first = model.adapter("frozen", {{"lr", 0.1}});
    edge_tta::set_log_callback(nullptr);
    const auto second = model.adapter("frozen", {{"rho", 0.1}});
    dup2(original, STDERR_FILENO);

    CHECK(messages.size() == 1 && messages[0].first == edge_tta::LogLevel::warning);
    CHECK_HAS(messages[0].second, "no effect on frozen as set up: lr.");
    CHECK(text_of(errors) == "These options have no effect on frozen as set up: rho.\n");
}
