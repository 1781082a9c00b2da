// Frames from OpenCV: camera(edge_tta::view(image)).
//
// All of this is inline, so it works with whichever OpenCV your application links.

#ifndef EDGE_TTA_OPENCV_HPP
#define EDGE_TTA_OPENCV_HPP

#include <edge_tta/edge_tta.hpp>
#include <opencv2/core.hpp>

namespace edge_tta {

// A view of `image`, or of a region of one, that is valid for as long as its pixels are.
// BGR and RGB take CV_8UC3, and YUYV takes CV_8UC2. Grey takes CV_8UC1, and so does NV12, with 3/2
// of the picture's rows. For a part of an NV12 or YUYV image, view all of it and use Frame::crop.
inline Frame view(const cv::Mat& image, PixelOrder order,
                  YuvColours colours = YuvColours::unstated) {
    if (image.empty()) {
        throw Error("The cv::Mat is empty, which OpenCV gives when a read fails. Check the read.");
    }
    if (image.dims != 2) {
        throw Error("The cv::Mat has " + std::to_string(image.dims) +
                    " dimensions. A frame has two: rows and columns.");
    }
    int type = order == PixelOrder::bgr || order == PixelOrder::rgb ? CV_8UC3 : CV_8UC1;
    if (order == PixelOrder::yuyv) type = CV_8UC2;
    if (image.type() != type) {
        throw Error("The cv::Mat is " + cv::typeToString(image.type()) +
                    ", and this pixel order takes " + cv::typeToString(type) +
                    ". See cv::cvtColor and cv::Mat::convertTo.");
    }
    if (order == PixelOrder::nv12 && image.rows % 3 != 0) {
        throw Error("The cv::Mat has " + std::to_string(image.rows) +
                    " rows. NV12 has 3/2 of the picture's height, which is a multiple of 3.");
    }
    if (order == PixelOrder::yuyv) {
        cv::Size whole;
        cv::Point corner;
        image.locateROI(whole, corner);
        if (corner.x % 2 != 0) {
            throw Error(
                "The cv::Mat starts at an odd column of a YUYV image, which swaps U and V. View "
                "the whole image, and use Frame::crop.");
        }
    }
    const auto size = static_cast<std::size_t>(image.ptr(image.rows - 1) - image.ptr(0)) +
                      static_cast<std::size_t>(image.cols) * image.elemSize();
    const int height = order == PixelOrder::nv12 ? image.rows / 3 * 2 : image.rows;
    Frame frame{image.data, size, image.cols, height, order, image.step[0]};
    frame.colours = colours;
    return frame;
}

// As OpenCV reads them: one channel is grey, and three are BGR.
inline Frame view(const cv::Mat& image) {
    return view(image, image.channels() == 1 ? PixelOrder::grey : PixelOrder::bgr);
}

}  // namespace edge_tta

#endif
