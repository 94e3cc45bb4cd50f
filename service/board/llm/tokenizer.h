// Byte-level BPE, from the tables that kpuforge leaves in a language model's kmodel.
#pragma once

#include <algorithm>
#include <cstdint>
#include <istream>
#include <map>
#include <regex>
#include <stdexcept>
#include <string>
#include <unordered_map>
#include <vector>

class Tokenizer {
  public:
    explicit Tokenizer(std::istream &file) {
        spellings_ = strings(file);
        added_ = numbers(file);
        special_ = numbers(file);
        opening_ = numbers(file);
        merges_ = numbers(file);
        for (const auto &pattern : strings(file))
            patterns_.emplace_back(pattern);
        const auto runs = numbers(file), flags = numbers(file);
        for (size_t i = 0; i + 1 < runs.size(); i += 2)
            stand_ins_[runs[i]] = static_cast<char>(runs[i + 1]);
        encodes_ = flags.at(0);
        takes_whole_words_ = flags.at(1);
        for (size_t token = 0; token < spellings_.size(); token++)
            tokens_.emplace(spellings_[token], token);
        for (size_t i = 0; i + 2 < merges_.size(); i += 3)
            ranks_.emplace(key(merges_[i], merges_[i + 1]), i);
    }

    // A character's bytes may be spread over several tokens.
    std::string decode(int32_t token) const {
        return std::count(special_.begin(), special_.end(), token) ? "" : spellings_.at(token);
    }

    // `text` is UTF-8, with its accents composed (NFC).
    std::vector<int32_t> encode(const std::string &text) const {
        if (!encodes_)
            throw std::runtime_error("This model's tokenizer is of another kind. Give the prompt with --tokens.");
        auto tokens = opening_;
        for (size_t start = 0; start < text.size();) {
            size_t stop = text.size(), length = 0;
            int32_t marker = 0;
            for (const auto token : added_) {
                const auto &spelling = spellings_.at(token);
                const auto at = text.find(spelling, start);
                if (at < stop || (at == stop && spelling.size() > length))
                    stop = at, length = spelling.size(), marker = token;
            }
            cut(text.substr(start, stop - start), 0, tokens);
            if (length)
                tokens.push_back(marker);
            start = stop + length;
        }
        return tokens;
    }

  private:
    void cut(const std::string &text, size_t level, std::vector<int32_t> &tokens) const {
        if (text.empty())
            return;
        if (level == patterns_.size())
            return merge(text, tokens);
        std::string classes; // one ASCII character for each of the text's
        std::vector<size_t> starts;
        for (size_t at = 0; at < text.size();) {
            starts.push_back(at);
            const unsigned char first = text[at++];
            int32_t point = first & (first >= 0xF0 ? 0x07 : first >= 0xE0 ? 0x0F : first >= 0xC0 ? 0x1F : 0xFF);
            for (int more = 0; first >= 0xC0 && more < 3 && at < text.size() && (text[at] & 0xC0) == 0x80; more++)
                point = point << 6 | (text[at++] & 0x3F);
            classes += point < 128 ? static_cast<char>(point) : std::prev(stand_ins_.upper_bound(point))->second;
        }
        starts.push_back(text.size());
        size_t done = 0;
        const auto cut_up_to = [&](size_t end) {
            cut(text.substr(starts[done], starts[end] - starts[done]), level + 1, tokens);
            done = end;
        };
        for (std::sregex_iterator it(classes.begin(), classes.end(), patterns_[level]), end; it != end; ++it) {
            cut_up_to(it->position());
            cut_up_to(it->position() + it->length());
        }
        cut_up_to(classes.size());
    }

    // Joins the pair that was learnt first, until no pair is known.
    void merge(const std::string &word, std::vector<int32_t> &tokens) const {
        if (takes_whole_words_ && tokens_.count(word))
            return tokens.push_back(tokens_.at(word));
        std::vector<int32_t> parts;
        for (const char byte : word)
            if (const auto found = tokens_.find({byte}); found != tokens_.end())
                parts.push_back(found->second);
        while (true) {
            size_t best = merges_.size(), where = 0;
            for (size_t i = 0; i + 1 < parts.size(); i++)
                if (const auto found = ranks_.find(key(parts[i], parts[i + 1])); found != ranks_.end() && found->second < best)
                    best = found->second, where = i;
            if (best == merges_.size())
                break;
            parts[where] = merges_[best + 2];
            parts.erase(parts.begin() + where + 1);
        }
        tokens.insert(tokens.end(), parts.begin(), parts.end());
    }

    static uint64_t key(uint32_t left, uint32_t right) { return uint64_t{left} << 32 | right; }

    static std::vector<int32_t> numbers(std::istream &file) {
        uint32_t count = 0;
        file.read(reinterpret_cast<char *>(&count), sizeof count);
        std::vector<int32_t> values(count);
        if (!file.read(reinterpret_cast<char *>(values.data()), count * sizeof(int32_t)))
            throw std::runtime_error("The kmodel is damaged: its tokenizer is cut short. Copy it again.");
        return values;
    }

    static std::vector<std::string> strings(std::istream &file) {
        std::vector<std::string> values;
        for (const auto length : numbers(file))
            file.read(values.emplace_back(length, '\0').data(), length);
        return values;
    }

    std::vector<std::string> spellings_;
    std::vector<int32_t> added_, special_, opening_;
    std::vector<int32_t> merges_; // in threes: left, right, joined
    std::vector<std::regex> patterns_;
    std::map<int32_t, char> stand_ins_;
    std::unordered_map<std::string, int32_t> tokens_;
    std::unordered_map<uint64_t, size_t> ranks_;
    bool encodes_, takes_whole_words_;
};
