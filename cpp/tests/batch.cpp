// Answers one batch for each bundle, and prints its task and the results as JSON lines.
//
// On stdin, for each batch: "BUNDLE" METHOD THRESHOLD COUNT, where a threshold of 0 is none. Then
// for each crop: "FILE" WIDTH HEIGHT ORDER COLOURS X Y W H, with the two enums as numbers.

#include <fstream>

#include "json.hpp"

int main() {
    std::string bundle, method;
    double threshold = 0;
    for (std::size_t count = 0; std::cin >> std::quoted(bundle) >> method >> threshold >> count;) {
        std::vector<std::string> pixels(count);
        std::vector<edge_tta::Frame> crops;
        for (std::string& bytes : pixels) {
            std::string file;
            int width = 0, height = 0, order = 0, colours = 0;
            edge_tta::Region part;
            std::cin >> std::quoted(file) >> width >> height >> order >> colours >> part.x >>
                part.y >> part.width >> part.height;
            bytes.assign(std::istreambuf_iterator<char>(std::ifstream(file).rdbuf()), {});
            edge_tta::Frame frame{bytes.data(), bytes.size(), width, height};
            frame.order = static_cast<edge_tta::PixelOrder>(order);
            frame.colours = static_cast<edge_tta::YuvColours>(colours);
            crops.push_back(frame.crop(part));
        }

        const edge_tta::Model model = edge_tta::load(bundle, {"cpu", "numpy", 1});
        edge_tta::AdapterOptions options;
        if (threshold > 0) options["threshold"] = threshold;
        std::cout << std::quoted(model.task()) << '\n';
        auto camera = model.adapter(method, options);
        for (const auto& result : camera.batch(crops, edge_tta::Answers::both)) {
            print_result(result);
        }
    }
}
