// Results as JSON lines, for whole_hosts.py to read.
#pragma once

#include <edge_tta/edge_tta.hpp>
#include <iomanip>
#include <iostream>
#include <sstream>

#define FIELD(object, name) "\"" #name "\":" << object.name << ','
#define LIST(object, name) "\"" #name "\":" << list(object.name) << ','

template <class Value>
std::string list(const std::vector<Value>& values) {
    std::ostringstream out;
    out << std::setprecision(17) << '[';
    for (const Value& value : values) {
        if (&value != values.data()) out << ',';
        if constexpr (std::is_same_v<Value, std::string>) {
            out << std::quoted(value);
        } else if constexpr (std::is_same_v<Value, edge_tta::Box>) {
            out << list<float>({value.x1, value.y1, value.x2, value.y2});
        } else if constexpr (std::is_same_v<Value, edge_tta::Output>) {
            std::string hex;
            for (const std::byte byte : value.data) {
                hex += "0123456789abcdef"[std::to_integer<int>(byte >> 4)];
                hex += "0123456789abcdef"[std::to_integer<int>(byte) & 15];
            }
            out << '[' << std::quoted(value.name) << ',' << list(value.shape) << ','
                << std::quoted(value.dtype) << ",\"" << hex << "\"]";
        } else {
            out << value;
        }
    }
    return out.str() + ']';
}

inline void print_fields(const edge_tta::Answer& answer) {
    std::cout << std::boolalpha << std::setprecision(17) << FIELD(answer, index)
              << "\"label\":" << std::quoted(answer.label) << ',' << FIELD(answer, confidence)
              << LIST(answer, probabilities) << LIST(answer, logits) << LIST(answer, indices)
              << LIST(answer, labels) << LIST(answer, scores) << LIST(answer, boxes)
              << LIST(answer, outputs) << FIELD(answer, answered) << FIELD(answer, adapted);
}

inline void print_result(const edge_tta::Result& result) {
    std::cout << '{';
    print_fields(result);
    if (result.frozen) {
        std::cout << "\"frozen\":{";
        print_fields(*result.frozen);
    }
    std::cout << "\"frozen\":null" << (result.frozen ? "}}\n" : "}\n");
}
