// Frames from a cv::Mat, in a process that has its own OpenCV beside Python's.

#include <edge_tta/opencv.hpp>

#include "support.hpp"

using edge_tta::PixelOrder;
using edge_tta::view;

TEST(a_mat_and_a_region_of_one) {
    auto frozen = tiny_model().adapter("frozen");
    Picture whole = picture(0, 64, 48);
    const cv::Mat image(48, 64, CV_8UC3, whole.bytes.data());
    CHECK(frozen(view(image)).logits == frozen(whole.frame()).logits);

    for (const cv::Rect box : {cv::Rect(5, 7, 33, 21), {31, 27, 33, 21}, {9, 47, 20, 1}}) {
        const cv::Mat region = image(box), copy = region.clone();
        const auto expected = frozen({copy.data, 3 * copy.total(), box.width, box.height}).logits;
        CHECK(view(region).data == image.ptr(box.y, box.x));
        CHECK(frozen(view(region)).logits == expected);
        CHECK(frozen(view(region, PixelOrder::rgb)).logits != expected);
    }

    const cv::Mat plane = image.reshape(1)(cv::Rect(3, 2, 40, 45)), copy = plane.clone();
    CHECK(frozen(view(plane)).logits ==
          frozen({copy.data, copy.total(), 40, 45, PixelOrder::grey}).logits);
    CHECK(frozen(view(plane, PixelOrder::nv12)).logits ==
          frozen({copy.data, copy.total(), 40, 30, PixelOrder::nv12}).logits);

    const cv::Mat packed = image.reshape(2)(cv::Rect(4, 1, 40, 31)), yuyv = packed.clone();
    edge_tta::Frame stated{yuyv.data, 2 * yuyv.total(), 40, 31, PixelOrder::yuyv};
    stated.colours = edge_tta::YuvColours::bt709;
    CHECK(frozen(view(packed, PixelOrder::yuyv, stated.colours)).logits == frozen(stated).logits);
    CHECK(frozen(view(packed, PixelOrder::yuyv)).logits != frozen(stated).logits);
}

TEST(bad_mats_throw) {
    const int cube[] = {4, 4, 4};
    CHECK_THROWS(view(cv::Mat()), "empty");
    CHECK_THROWS(view(cv::Mat(3, cube, CV_8UC3)), "3 dimensions");
    CHECK_THROWS(view(cv::Mat(4, 4, CV_32FC3)), "is CV_32FC3, and this pixel order takes CV_8UC3");
    CHECK_THROWS(view(cv::Mat(4, 4, CV_8UC4)), "is CV_8UC4");
    CHECK_THROWS(view(cv::Mat(4, 4, CV_16UC1)), "takes CV_8UC1");
    CHECK_THROWS(view(cv::Mat(6, 4, CV_8UC3), PixelOrder::nv12), "takes CV_8UC1");
    CHECK_THROWS(view(cv::Mat(4, 4, CV_8UC1), PixelOrder::nv12), "4 rows");
    CHECK_THROWS(view(cv::Mat(4, 4, CV_8UC3), PixelOrder::yuyv), "takes CV_8UC2");
    CHECK_THROWS(view(cv::Mat(4, 4, CV_8UC2).colRange(1, 3), PixelOrder::yuyv), "odd column");
}
