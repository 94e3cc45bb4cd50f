// Continues a text on a K230, as `kpuforge generate` does on a PC. It has not run on a board.
//
//     generate model.kmodel "To boil an egg, first" [MAX_TOKENS]
//     generate model.kmodel --tokens "2068 13668 354" [MAX_TOKENS]

#include <chrono>
#include <cstring>
#include <fstream>
#include <iostream>
#include <iterator>
#include <sstream>

#include <nncase/runtime/interpreter.h>
#include <nncase/runtime/runtime_tensor.h>

#include "tokenizer.h"

using namespace nncase;
using namespace nncase::runtime;

// The last bytes of the kmodel's file.
struct Interface {
    uint64_t records_offset, tokenizer_offset;
    uint32_t record_bytes, vocabulary, context, block, row_bytes, frames, version;
    int32_t end_tokens[8];
    char magic[4];
};

// One text. It keeps the cache, which the KPU reads where it lies.
class Session {
  public:
    Interface interface{};
    size_t position = 0;

    explicit Session(std::ifstream &file) : file_(file) {
        file.seekg(-std::streamoff{sizeof interface}, std::ios::end);
        file.read(reinterpret_cast<char *>(&interface), sizeof interface);
        if (!file || std::memcmp(interface.magic, "KFLM", 4) || interface.version != 1 || interface.frames)
            throw std::runtime_error("That is not the kmodel of a model of text, or it cannot be read.");
        // From a stream, the weights go straight to the KPU's memory, and are not held twice.
        interpreter_.load_model(file.seekg(0)).expect("The kmodel does not load. Is there enough memory (MMZ) for it?");
        cache_ = input(2, dt_uint8, {interface.context, interface.row_bytes});
        with_bytes(cache_, map_write, [&](char *bytes) { std::memset(bytes, 0, interface.context * interface.row_bytes); });
    }

    // Takes up to a block of tokens. Returns the likeliest to follow.
    int32_t feed(const int32_t *tokens, size_t count) {
        with_bytes(input(0, dt_uint8, {count, interface.record_bytes}), map_write, [&](char *records) {
            for (size_t i = 0; i < count; i++) {
                if (static_cast<uint32_t>(tokens[i]) >= interface.vocabulary)
                    throw std::runtime_error("The model has no token " + std::to_string(tokens[i]) + ".");
                file_.seekg(interface.records_offset + uint64_t{interface.record_bytes} * tokens[i]);
                if (!file_.read(records + i * interface.record_bytes, interface.record_bytes))
                    throw std::runtime_error("The kmodel's file can no longer be read.");
            }
        });
        with_bytes(input(1, dt_int32, {1}), map_write, [&](char *bytes) { *reinterpret_cast<int32_t *>(bytes) = position; });
        interpreter_.run().expect("The kmodel failed");

        with_bytes(interpreter_.output_tensor(1).expect("No rows"), map_read, [&](char *rows) {
            with_bytes(cache_, map_read_write, [&](char *cache) {
                std::memcpy(cache + position * interface.row_bytes, rows, count * interface.row_bytes);
            });
        });
        position += count;
        int32_t likeliest = 0;
        with_bytes(interpreter_.output_tensor(0).expect("No logits"), map_read, [&](char *bytes) {
            const auto logits = reinterpret_cast<const float *>(bytes);
            likeliest = std::max_element(logits, logits + interface.vocabulary) - logits;
        });
        return likeliest;
    }

  private:
    // Never ask the runtime for an input's shape: the first is open, and that would end the process.
    runtime_tensor input(size_t index, typecode_t type, dims_t shape) {
        auto tensor = hrt::create(type, shape, hrt::pool_shared_first).expect("There is no memory for an input");
        interpreter_.input_tensor(index, tensor).expect("The kmodel has too few inputs");
        return tensor;
    }

    // The runtime notes a write, and flushes the processor's cache before the KPU reads.
    template <class Use> static void with_bytes(runtime_tensor tensor, map_access_t access, Use use) {
        auto mapped = hrt::map(tensor, access).expect("A tensor cannot be mapped");
        use(reinterpret_cast<char *>(mapped.buffer().data()));
    }

    std::ifstream &file_;
    interpreter interpreter_;
    runtime_tensor cache_;
};

static void generate(Session &session, const Tokenizer &tokenizer, const std::vector<int32_t> &prompt, size_t limit) {
    const auto &interface = session.interface;
    if (prompt.empty() || prompt.size() > interface.context)
        throw std::runtime_error("The prompt must have from 1 to " + std::to_string(interface.context) + " tokens.");
    int32_t token = 0;
    for (size_t at = 0; at < prompt.size(); at += interface.block)
        token = session.feed(&prompt[at], std::min<size_t>(interface.block, prompt.size() - at));

    const auto start = std::chrono::steady_clock::now();
    for (size_t made = 1; !std::count(std::begin(interface.end_tokens), std::end(interface.end_tokens), token); made++) {
        std::cout << tokenizer.decode(token) << std::flush;
        if (made >= limit || session.position == interface.context)
            break;
        token = session.feed(&token, 1);
    }
    std::cout << std::endl;
    const std::chrono::duration<double, std::milli> spent = std::chrono::steady_clock::now() - start;
    if (const auto steps = session.position - prompt.size())
        std::cerr << spent.count() / steps << " ms a token" << std::endl;
}

int main(int argc, char **argv) try {
    const bool by_number = argc > 2 && std::string(argv[2]) == "--tokens";
    if (argc < 3 + by_number || argc > 4 + by_number)
        throw std::runtime_error("Usage: generate KMODEL (PROMPT | --tokens \"NUMBER ...\") [MAX_TOKENS]");
    std::ifstream file(argv[1], std::ios::binary);
    Session session(file);
    const Tokenizer tokenizer(file.seekg(session.interface.tokenizer_offset));
    std::istringstream numbers(argv[2 + by_number]);
    using Numbers = std::istream_iterator<int32_t>;
    const auto prompt = by_number ? std::vector<int32_t>(Numbers(numbers), Numbers()) : tokenizer.encode(argv[2]);
    generate(session, tokenizer, prompt, argc > 3 + by_number ? std::stoul(argv[3 + by_number]) : 64);
} catch (const std::exception &error) {
    std::cerr << "error: " << error.what() << std::endl;
    return 2;
}
