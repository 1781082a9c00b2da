// Where a frame's rows lie in the host's memory.
#pragma once

#include <edge_tta/edge_tta.hpp>

namespace edge_tta::detail {

struct Plane {
    const std::uint8_t* data = nullptr;
    std::size_t extent = 0;  // up to the last pixel: the last row needs no padding
    std::size_t stride = 0;
};

struct Layout {
    const char* order;  // this and `colours` are as bridge.py names them
    const char* colours;
    Region region;
    Plane pixels;
    Plane chroma;  // empty unless NV12
};

// Throws unless every row lies within the sizes that the frame states, and its region within it.
Layout layout_of(const Frame& frame);

}  // namespace edge_tta::detail
