// Pixel orders, strides, crops, batches, and frames that can't be read.

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "support.hpp"

using edge_tta::Frame;
using edge_tta::PixelOrder;
using edge_tta::Region;
using edge_tta::YuvColours;

namespace {

// A read-only copy of some rows, with noise between them, that ends at an unreadable page.
class PaddedRows {
public:
    PaddedRows(const std::uint8_t* packed, std::size_t rows, std::size_t row, std::size_t padding)
        : stride(row + padding), size(rows * stride - padding) {
        const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
        const std::size_t readable = (size + page - 1) / page * page;
        mapped_ = readable + page;
        start_ = static_cast<std::uint8_t*>(
            mmap(nullptr, mapped_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
        data = start_ + readable - size;
        std::memcpy(data, random_bytes(size, 7).data(), size);
        for (std::size_t y = 0; y < rows; ++y)
            std::memcpy(data + y * stride, packed + y * row, row);
        CHECK(mprotect(start_, readable, PROT_READ) == 0);
        CHECK(mprotect(start_ + readable, page, PROT_NONE) == 0);
    }
    PaddedRows(const PaddedRows&) = delete;
    ~PaddedRows() { munmap(start_, mapped_); }

    std::size_t stride, size;
    std::uint8_t* data;

private:
    std::uint8_t* start_;
    std::size_t mapped_;
};

// BT.601, video range.
Picture from_nv12(const Bytes& nv12, int width, int height) {
    Picture bgr{{}, width, height};
    for (int y = 0; y < height; ++y) {
        for (int x = 0; x < width; ++x) {
            const std::uint8_t* pair = nv12.data() + (height + y / 2) * width + x / 2 * 2;
            const double luma = 1.164 * std::max(0, *(nv12.data() + y * width + x) - 16);
            const double u = pair[0] - 128, v = pair[1] - 128;
            for (double value :
                 {luma + 2.018 * u, luma - 0.391 * u - 0.813 * v, luma + 1.596 * v}) {
                bgr.bytes.push_back(static_cast<std::uint8_t>(std::clamp(value + 0.5, 0.0, 255.0)));
            }
        }
    }
    return bgr;
}

Region random_region(unsigned seed, int width, int height) {
    const Bytes dice = random_bytes(4, seed);
    const int x = dice[0] % width, y = dice[1] % height;
    return {x, y, 1 + dice[2] % (width - x), 1 + dice[3] % (height - y)};
}

bool is(const Frame& crop, const Region& part) {
    return std::memcmp(&crop.region.value(), &part, sizeof part) == 0;
}

}  // namespace

TEST(padded_rows_in_every_order) {
    auto frozen = tiny_model().adapter("frozen");
    for (unsigned seed = 0; seed < 40; ++seed) {
        const Bytes dice = random_bytes(4, 1000 + seed);
        const int width = seed == 0 ? 1 : 1 + dice[1] % 70;
        const int height = seed == 1 ? 1 : 1 + dice[2] % 50;
        const auto logits = [&](const Bytes& packed, PixelOrder order) {
            const auto rows = static_cast<std::size_t>(height);
            const PaddedRows padded(packed.data(), rows, packed.size() / rows, dice[3] % 17);
            return frozen({padded.data, padded.size, width, height, order, padded.stride}).logits;
        };
        Picture bgr = picture(seed, width, height);
        const auto expected = frozen(bgr.frame()).logits;
        CHECK(logits(bgr.bytes, PixelOrder::bgr) == expected);

        Bytes rgb = bgr.bytes, grey;
        for (std::size_t i = 0; i < rgb.size(); i += 3) {
            std::swap(rgb[i], rgb[i + 2]);
            grey.push_back(bgr.bytes[i + 1] = bgr.bytes[i + 2] = bgr.bytes[i]);
        }
        CHECK(logits(rgb, PixelOrder::rgb) == expected);
        CHECK(logits(grey, PixelOrder::grey) == frozen(bgr.frame()).logits);
    }
}

TEST(nv12_in_one_buffer_or_two) {
    auto frozen = tiny_model().adapter("frozen");
    for (unsigned seed = 0; seed < 20; ++seed) {
        const std::size_t columns = 2 + 6 * seed, rows = 2 + 2 * (seed * 7 % 20);
        const auto width = static_cast<int>(columns), height = static_cast<int>(rows);
        const Bytes nv12 = random_bytes(columns * rows * 3 / 2, seed);
        const auto logits =
            frozen({nv12.data(), nv12.size(), width, height, PixelOrder::nv12}).logits;
        const auto expected = frozen(from_nv12(nv12, width, height).frame()).logits;
        for (std::size_t i = 0; i < logits.size(); ++i) {
            CHECK(std::abs(logits[i] - expected[i]) < 0.02F);  // the two round differently
        }

        const PaddedRows both(nv12.data(), rows * 3 / 2, columns, seed);
        CHECK(frozen({both.data, both.size, width, height, PixelOrder::nv12, both.stride}).logits ==
              logits);

        const PaddedRows luma(nv12.data(), rows, columns, 5);
        const PaddedRows chroma(nv12.data() + columns * rows, rows / 2, columns, seed);
        Frame apart{luma.data, luma.size, width, height, PixelOrder::nv12, luma.stride};
        apart.chroma = chroma.data;
        apart.chroma_size = chroma.size;
        apart.chroma_stride = chroma.stride == luma.stride ? 0 : chroma.stride;
        CHECK(frozen(apart).logits == logits);
    }
}

TEST(a_batch_of_crops_in_every_order) {
    const auto model = tiny_model();
    auto camera = eager_adapter(model), twin = eager_adapter(model);
    const Bytes bytes = random_bytes(3 * 40 * 30, 0);
    const PaddedRows three(bytes.data(), 30, 120, 7), grey(bytes.data(), 30, 40, 7);
    const PaddedRows nv12(bytes.data(), 45, 40, 7), yuyv(bytes.data(), 30, 80, 7);
    const std::pair<PixelOrder, const PaddedRows*> orders[] = {{PixelOrder::bgr, &three},
                                                               {PixelOrder::rgb, &three},
                                                               {PixelOrder::grey, &grey},
                                                               {PixelOrder::nv12, &nv12},
                                                               {PixelOrder::yuyv, &yuyv}};
    std::vector<Frame> crops, unpadded;
    for (unsigned seed = 0; seed < 125; ++seed) {
        const auto [order, rows] = orders[seed % 5];
        Frame padded{rows->data, rows->size, 40, 30, order, rows->stride};
        Frame plain{bytes.data(), bytes.size(), 40, 30, order};
        if (seed % 5 > 2) padded.colours = plain.colours = static_cast<YuvColours>(seed / 5 % 5);
        // The first ones end at the last byte that can be read.
        const Region part = seed < 25 ? Region{39, 29, 1, 1} : random_region(seed, 40, 30);
        crops.push_back(padded.crop(part));
        unpadded.push_back(plain.crop(part));
    }
    CHECK(camera.batch({}).empty());
    const auto results = camera.batch(crops);
    CHECK(results.size() == crops.size());
    for (std::size_t i = 0; i < crops.size(); ++i) {
        CHECK(results[i].logits == twin(unpadded[i]).logits && !results[i].frozen);
    }
    CHECK(camera.stats().updates == 125 && camera.parameters() == twin.parameters());
}

TEST(crops_of_crops_and_of_boxes) {
    const Picture bgr = picture(0);
    const Frame frame = bgr.frame(), part = frame.crop({5, 7, 20, 10});
    CHECK(is(part.crop({1, 2, 19, 8}), {6, 9, 19, 8}));
    CHECK(is(frame.crop_to({1.9F, 2, 10.1F, 2.1F}), {1, 2, 10, 1}));
    CHECK(is(part.crop_to({-3, 4, INFINITY, 1e30F}), {5, 11, 20, 6}));
    CHECK_THROWS(part.crop({1, 2, 20, 8}), "1,2,20,8 is empty, or reaches outside the 20x10");
    for (const Region bad :
         {Region{-1, 0, 5, 5}, {0, 0, 0, 5}, {0, 26, 5, 5}, {INT32_MAX, 0, INT32_MAX, 5}}) {
        CHECK_THROWS(frame.crop(bad), "outside the 40x30 frame");
    }
    for (const edge_tta::Box bad :
         {edge_tta::Box{}, {40, 0, 50, 5}, {9, 0, 3, 5}, {0, NAN, 5, 5}}) {
        CHECK_THROWS(frame.crop_to(bad), "covers none of the 40x30 frame");
    }
}

TEST(outputs_by_name_and_type) {
    const std::int64_t numbers[] = {3, -4};
    const auto* bytes = reinterpret_cast<const std::byte*>(numbers);
    edge_tta::Answer answer;
    CHECK_THROWS(answer.output("ids"), "Only a raw model has outputs");
    answer.outputs = {{"seen", {1}, "bool", {std::byte{1}}},
                      {"ids", {2}, "int64", {bytes, bytes + sizeof numbers}}};
    CHECK(answer.output("ids").values<std::int64_t>() == std::vector<std::int64_t>{3, -4});
    CHECK(answer.output("seen").values<bool>() == std::vector{true});
    CHECK_THROWS(answer.output("ids").values<double>(), "holds int64, not float64");
    CHECK_THROWS(answer.output("masks"), "Choose from seen, ids.");
}

TEST(hd_frames_with_unstated_colours_warn_once) {
    auto frozen = tiny_model().adapter("frozen");
    std::vector<std::string> messages;
    edge_tta::set_log_callback([&](auto, const std::string& text) { messages.push_back(text); });
    const Bytes bytes = random_bytes(1280 * 720 * 3 / 2, 0);
    const Frame unstated{bytes.data(), bytes.size(), 1280, 720, PixelOrder::nv12};
    Frame stated = unstated;
    stated.colours = YuvColours::bt601;
    const auto logits = frozen(stated).logits;
    frozen({bytes.data(), bytes.size(), 720, 576, PixelOrder::nv12});
    CHECK(messages.empty());
    frozen(unstated.crop({0, 0, 8, 8}));
    CHECK(messages.size() == 1);
    CHECK(frozen(unstated).logits == logits && messages.size() == 1);
    CHECK_HAS(messages[0], "Set Frame::colours");
    edge_tta::set_log_callback(nullptr);
}

TEST(pixels_are_not_kept) {
    const auto model = tiny_model();
    const std::map<std::string, edge_tta::AdapterOptions> methods{
        {"auto", {{"always", true}}}, {"tent", {{"window", 2}}}, {"sar", {{"window", 2}}}};
    for (const auto& [method, options] : methods) {
        for (const int side : {16, 40}) {  // at the model's own size, a resize could be skipped
            auto camera = model.adapter(method, options);
            auto twin = model.adapter(method, options);
            for (unsigned seed = 0; seed < 12; ++seed) {
                const Picture kept = picture(seed, side, side);
                const auto rows = static_cast<std::size_t>(side);
                {
                    const PaddedRows unmapped_next(kept.bytes.data(), rows, 3 * rows, 0);
                    camera.predict({unmapped_next.data, unmapped_next.size, side, side});
                }
                camera.learn();
                twin(kept.frame());
            }
            CHECK(camera.stats().learned_frames > 0);
            CHECK(camera.parameters() == twin.parameters());
        }
    }
}

TEST(bad_frames_throw_and_change_nothing) {
    const auto model = tiny_model();
    auto camera = eager_adapter(model), twin = eager_adapter(model);
    const Picture good = picture(1);
    camera.predict(good.frame());

    const std::uint8_t* data = good.bytes.data();
    const std::size_t size = good.bytes.size();
    const auto bgr = PixelOrder::bgr, nv12 = PixelOrder::nv12, yuyv = PixelOrder::yuyv;
    const std::pair<Frame, const char*> refused[] = {
        {{}, "data is null"},
        {{nullptr, size, 40, 30}, "40x30 BGR frame: data is null"},
        {{data, size, 0, 30}, "above 0"},
        {{data, size, 40, -30}, "above 0"},
        {{data, 0, 40, 30}, "size is 0 bytes"},
        {{data, size - 1, 40, 30}, "size is 3599 bytes, too few for 30 rows of 120"},
        {{data, size, 40, 31}, "too few for 31 rows"},
        {{data, size, INT32_MAX, INT32_MAX}, "too few"},
        {{data, size, 40, 30, bgr, 40}, "stride is 40, but a row takes 120 bytes"},
        {{data, size, 40, 30, bgr, 121}, "at a stride of 121"},
        {{data, size, 40, 30, bgr, SIZE_MAX - 119}, "too few"},   // a negative stride
        {{data, size, 40, 3, bgr, SIZE_MAX / 2 + 1}, "too few"},  // two of them wrap to 0
        {{data, size, 40, 30, static_cast<PixelOrder>(9)}, "order is 9"},
        {{data, size, 40, 30, bgr, 0, data, size}, "only NV12 has chroma"},
        {{data, size, 39, 30, nv12}, "must be even"},
        {{data, size, 40, 29, nv12}, "must be even"},
        {{data, 40 * 30, 40, 30, nv12}, "too few for 45 rows"},
        {{data, size, 40, 30, nv12, 0, data, 599}, "chroma_size is 599 bytes"},
        {{data, size, 40, 30, nv12, 0, data, size, 20}, "chroma_stride is 20"},
        {{data, size, 40, 30, nv12, 0, nullptr, 600}, "chroma is null"},
        {{data, size, 39, 30, yuyv}, "width must be even"},
        {{data, size, 40, 46, yuyv}, "too few for 46 rows of 80"},
        {{data, size, 40, 30, yuyv, 0, data, size}, "only NV12 has chroma"},
        {{data, size, 40, 30, bgr, 0, {}, 0, 0, YuvColours::bt709}, "only NV12 and YUYV take"},
        {{data, size, 40, 30, nv12, 0, {}, 0, 0, static_cast<YuvColours>(9)}, "colours is 9"},
        {{data, size, 40, 30, bgr, 0, {}, 0, 0, {}, Region{1, 0, 40, 30}}, "reaches outside"},
    };
    for (const auto& each : refused) {
        CHECK_THROWS(camera(each.first), each.second);
        CHECK_THROWS(camera.predict(each.first), each.second);
        CHECK_THROWS(camera.batch({good.frame(), each.first}), each.second);
        CHECK_THROWS(camera.batch({good.frame(), each.first}), "Crop 1 of the batch is bad.");
    }

    camera.learn();
    twin(good.frame());
    CHECK(camera.stats().frames == 1 && camera.stats().updates == 1);
    CHECK(camera.parameters() == twin.parameters());
}
