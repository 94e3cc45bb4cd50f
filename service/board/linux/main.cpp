// Runs the bundle's kmodel under the K230 Linux SDK:  run_model BUNDLE_FOLDER [STEPS]
//
// The first step is the bundle's sample, and its float outputs are compared with the expected ones. Later steps feed
// the model's state back, if it has any. It has not run on a board.
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iterator>
#include <string>
#include <vector>

#include <nncase/runtime/interpreter.h>
#include <nncase/runtime/runtime_tensor.h>

#include "model.h"

using namespace nncase;
using namespace nncase::runtime;
using Bytes = std::vector<char>;

static Bytes read_file(const std::string &path) {
    std::ifstream file(path, std::ios::binary);
    if (!file) {
        std::fprintf(stderr, "Cannot read %s. Give the bundle's folder.\n", path.c_str());
        std::exit(2);
    }
    return Bytes(std::istreambuf_iterator<char>(file), {});
}

// The shapes come from model.h: asking the runtime for an open one would end the process.
static runtime_tensor to_tensor(const Port &port, const Bytes &bytes) {
    dims_t shape(port.shape.begin(), port.shape.end());
    auto tensor = hrt::create(static_cast<typecode_t>(port.type), shape, hrt::pool_shared).expect("no memory");
    {
        auto mapped = std::move(hrt::map(tensor, map_access_t::map_write).expect("cannot map an input"));
        if (mapped.buffer().size_bytes() != bytes.size()) {
            std::fprintf(stderr, "The data for %s has the wrong size.\n", port.name);
            std::exit(2);
        }
        std::memcpy(mapped.buffer().data(), bytes.data(), bytes.size());
    }
    hrt::sync(tensor, sync_op_t::sync_write_back, true).expect("cannot write the cache back");
    return tensor;
}

static Bytes output_of(interpreter &model, size_t index) {
    auto tensor = model.output_tensor(index).expect("no such output");
    auto mapped = std::move(hrt::map(tensor, map_access_t::map_read).expect("cannot map an output"));
    auto start = reinterpret_cast<const char *>(mapped.buffer().data());
    return Bytes(start, start + mapped.buffer().size_bytes());
}

static double relative_error(const Bytes &got, const Bytes &want) {
    if (got.size() != want.size())
        return INFINITY;
    auto a = reinterpret_cast<const float *>(got.data()), b = reinterpret_cast<const float *>(want.data());
    double miss = 0, whole = 0;
    for (size_t i = 0; i < want.size() / sizeof(float); i++) {
        miss += a[i] == b[i] ? 0 : std::pow(double(a[i]) - b[i], 2);
        whole += std::isfinite(b[i]) ? std::pow(double(b[i]), 2) : 0;
    }
    return std::sqrt(miss / (whole ? whole : 1));
}

int main(int argc, char **argv) {
    const std::string folder = std::string(argc > 1 ? argv[1] : ".") + "/";
    const int steps = argc > 2 ? std::atoi(argv[2]) : 3;

    std::vector<Bytes> inputs;
    for (const Port &port : INPUTS)
        inputs.push_back(read_file(folder + port.file));  // put your own data here
    std::ifstream file(folder + "model.kmodel", std::ios::binary);
    interpreter model;
    model.load_model(file).expect("cannot load model.kmodel");

    for (int step = 0; step < steps; step++) {
        for (size_t i = 0; i < INPUTS.size(); i++)
            model.input_tensor(i, to_tensor(INPUTS[i], inputs[i])).expect("cannot set an input");
        auto start = std::chrono::steady_clock::now();
        model.run().expect("the run failed");
        std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
        std::printf("step %d: %.2f ms\n", step, time.count());

        for (size_t i = 0; i < OUTPUTS.size(); i++) {
            Bytes values = output_of(model, i);  // and use the results here
            if (step > 0)
                continue;
            Bytes expected = read_file(folder + OUTPUTS[i].file);
            if (OUTPUTS[i].type == dt_float32)
                std::printf("  %s: relative error %g\n", OUTPUTS[i].name, relative_error(values, expected));
            else
                std::printf("  %s: %s\n", OUTPUTS[i].name, values == expected ? "as expected" : "differs");
        }
        for (const State &pair : STATE)
            inputs[pair.input] = output_of(model, pair.output);
    }
}
