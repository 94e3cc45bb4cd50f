// The kmodel's inputs and outputs, at the sizes of the sample.
#pragma once
#include <cstddef>
#include <vector>

struct Port {
    const char *name;
    int type;  // nncase's typecode_t
    std::vector<std::size_t> shape;
    const char *file;
};

// After each step, copy the output to the input. Before the first of a new stream, fill the input with `initial`.
struct State {
    std::size_t input, output;
    double initial;
};

inline const std::vector<Port> INPUTS = {$inputs};
inline const std::vector<Port> OUTPUTS = {$outputs};
inline const std::vector<State> STATE = {$state};
inline const std::vector<const char *> LABELS = {$labels};
