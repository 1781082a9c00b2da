#include "frame.hpp"

#include <algorithm>
#include <cmath>

namespace edge_tta::detail {
namespace {

using std::to_string;

struct Format {
    const char* name;
    std::size_t pixel_bytes;
};

Format format_of(PixelOrder order) {
    switch (order) {
        case PixelOrder::bgr: return {"BGR", 3};
        case PixelOrder::rgb: return {"RGB", 3};
        case PixelOrder::grey: return {"grey", 1};
        case PixelOrder::nv12: return {"NV12", 1};
        case PixelOrder::yuyv: return {"YUYV", 2};
    }
    throw Error("The frame's order is " + to_string(static_cast<int>(order)) +
                ", which is no PixelOrder. Choose from bgr, rgb, grey, nv12 and yuyv.");
}

[[noreturn]] void refuse(const Frame& frame, const std::string& reason) {
    throw Error("Cannot read a " + to_string(frame.width) + "x" + to_string(frame.height) + " " +
                format_of(frame.order).name + " frame: " + reason);
}

const char* colours_of(const Frame& frame) {
    const bool is_yuv = frame.order == PixelOrder::nv12 || frame.order == PixelOrder::yuyv;
    if (!is_yuv && frame.colours != YuvColours::unstated) {
        refuse(frame, "only NV12 and YUYV take colours. Check the pixel order.");
    }
    switch (frame.colours) {
        case YuvColours::unstated: return "unstated";
        case YuvColours::bt601: return "bt601";
        case YuvColours::bt709: return "bt709";
        case YuvColours::bt601_full: return "bt601_full";
        case YuvColours::bt709_full: return "bt709_full";
    }
    refuse(frame, "colours is " + to_string(static_cast<int>(frame.colours)) +
                      ". Choose a YuvColours: bt601, bt709, bt601_full or bt709_full.");
}

void check_inside(const Region& part, int width, int height) {
    const auto fits = [](int start, int length, int side) {
        return start >= 0 && length > 0 && length <= side && start <= side - length;
    };
    if (fits(part.x, part.width, width) && fits(part.y, part.height, height)) return;
    throw Error("The region " + to_string(part.x) + "," + to_string(part.y) + "," +
                to_string(part.width) + "," + to_string(part.height) +
                " is empty, or reaches outside the " + to_string(width) + "x" + to_string(height) +
                " frame. Give x, y, width and height within it.");
}

Region region_of(const Frame& frame) {
    if (frame.width < 1 || frame.height < 1) refuse(frame, "width and height must be above 0.");
    const Region region = frame.region.value_or(Region{0, 0, frame.width, frame.height});
    check_inside(region, frame.width, frame.height);
    return region;
}

// `prefix` makes the messages name the fields of the right plane.
Plane plane_of(const Frame& frame, const char* prefix, const void* data, std::size_t size,
               std::size_t stride, std::size_t rows) {
    const std::size_t row =
        static_cast<std::size_t>(frame.width) * format_of(frame.order).pixel_bytes;
    if (stride == 0) stride = row;
    if (stride < row) {
        refuse(frame, prefix + ("stride is " + to_string(stride)) + ", but a row takes " +
                          to_string(row) + " bytes. Give it in bytes, or 0 for no padding.");
    }
    // Dividing can't overflow, whatever the stride.
    size = std::min<std::size_t>(size, PTRDIFF_MAX);
    if (size < row || (size - row) / stride < rows - 1) {
        refuse(frame, prefix + ("size is " + to_string(size)) + " bytes, too few for " +
                          to_string(rows) + " rows of " + to_string(row) + " at a stride of " +
                          to_string(stride) + ". Check the size, the sides and the pixel order.");
    }
    return {static_cast<const std::uint8_t*>(data), (rows - 1) * stride + row, stride};
}

// The rows of Y, and those of U, V pairs.
std::pair<Plane, Plane> nv12_planes(const Frame& frame) {
    const auto rows = static_cast<std::size_t>(frame.height);
    if (frame.width % 2 != 0 || frame.height % 2 != 0) {
        refuse(frame, "width and height must be even. For any other part, use Frame::crop.");
    }
    if (frame.chroma != nullptr) {
        const Plane luma = plane_of(frame, "", frame.data, frame.size, frame.stride, rows);
        const std::size_t stride = frame.chroma_stride != 0 ? frame.chroma_stride : luma.stride;
        return {luma,
                plane_of(frame, "chroma_", frame.chroma, frame.chroma_size, stride, rows / 2)};
    }
    if (frame.chroma_size != 0 || frame.chroma_stride != 0) {
        refuse(frame, "chroma is null, though chroma_size or chroma_stride is set.");
    }
    const Plane both = plane_of(frame, "", frame.data, frame.size, frame.stride, rows / 2 * 3);
    const std::size_t offset = rows * both.stride;
    return {both, {both.data + offset, both.extent - offset, both.stride}};
}

}  // namespace

Layout layout_of(const Frame& frame) {
    const char* order = format_of(frame.order).name;
    if (frame.data == nullptr) refuse(frame, "data is null. Check that the capture succeeded.");
    const Region region = region_of(frame);
    const char* colours = colours_of(frame);

    if (frame.order == PixelOrder::nv12) {
        const auto [luma, chroma] = nv12_planes(frame);
        return {order, colours, region, luma, chroma};
    }
    if (frame.chroma != nullptr) refuse(frame, "only NV12 has chroma. Check the pixel order.");
    if (frame.order == PixelOrder::yuyv && frame.width % 2 != 0) {
        refuse(frame, "width must be even. For any other part, use Frame::crop.");
    }
    const auto rows = static_cast<std::size_t>(frame.height);
    const Plane pixels = plane_of(frame, "", frame.data, frame.size, frame.stride, rows);
    return {order, colours, region, pixels, {}};
}

}  // namespace edge_tta::detail

namespace edge_tta {

Frame Frame::crop(const Region& part) const {
    const Region whole = detail::region_of(*this);
    detail::check_inside(part, whole.width, whole.height);
    Frame cropped = *this;
    cropped.region = Region{whole.x + part.x, whole.y + part.y, part.width, part.height};
    return cropped;
}

Frame Frame::crop_to(const Box& box) const {
    const Region whole = detail::region_of(*this);
    const auto clip = [](double edge, double side) { return std::clamp(edge, 0.0, side); };
    const double left = clip(box.x1, whole.width), right = clip(box.x2, whole.width);
    const double top = clip(box.y1, whole.height), bottom = clip(box.y2, whole.height);
    if (!(left < right && top < bottom)) {  // which NaN fails too
        using std::to_string;
        throw Error("The box " + to_string(box.x1) + "," + to_string(box.y1) + "," +
                    to_string(box.x2) + "," + to_string(box.y2) + " covers none of the " +
                    to_string(whole.width) + "x" + to_string(whole.height) +
                    " frame. Give x1, y1, x2 and y2 in its pixels.");
    }
    const int x = static_cast<int>(left), y = static_cast<int>(top);
    return crop(
        {x, y, static_cast<int>(std::ceil(right)) - x, static_cast<int>(std::ceil(bottom)) - y});
}

}  // namespace edge_tta
