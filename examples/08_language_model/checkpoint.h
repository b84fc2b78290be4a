// The tensors of a folder's safetensors files, mapped into memory.
#pragma once
#include "config.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <cstring>
#include <random>
#include <regex>

using Shape = std::vector<int64_t>;

inline uint16_t to_bf16(float value) {
    const auto bits = std::bit_cast<uint32_t>(value);
    return std::isnan(value) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

struct StoredTensor {
    std::string name, type;
    Shape shape;
    const char *data;

    [[nodiscard]] bool is_fp8() const { return type == "F8_E4M3"; }

    /// Unless it is FP8.
    float operator[](int64_t index) const {
        const auto read = [&]<class Element>(Element element) {
            std::memcpy(&element, data + index * sizeof(element), sizeof(element)); // It may be unaligned.
            return element;
        };
        if (type == "BF16") return std::bit_cast<float>(uint32_t{read(uint16_t())} << 16);
        return type == "F16" ? static_cast<float>(read(_Float16())) : read(float());
    }
};

class Checkpoint {
public:
    /// With no folder, every tensor is random.
    explicit Checkpoint(const std::optional<Path> &folder) {
        if (!folder) {
            std::mt19937 random;
            std::normal_distribution<float> normal(0, 0.02);
            noise_.resize(size_t{1} << 22);
            for (uint16_t &element : noise_) element = to_bf16(normal(random));
            return;
        }
        const Path index = *folder / "model.safetensors.index.json", whole = *folder / "model.safetensors";
        std::set<Path> files;
        if (exists(whole) || !exists(index)) files.insert(whole);
        const Json shards = files.empty() ? read_object(index)["weight_map"] : Json();
        for (const Json &file : shards) {
            require(file.is_string(), index.string(), ": weight_map has ", file, ", but must name files");
            files.insert(*folder / file.get<std::string>());
        }
        for (const Path &file : files) read_file(file);
    }

    [[nodiscard]] bool has(const std::string &name) const { return tensors_.contains(name); }

    /// An empty `shape` allows any. Only a matrix that `may_be_fp8` is.
    StoredTensor take(const std::string &name, const Shape &shape, bool may_be_fp8 = false) {
        if (!noise_.empty()) return random_tensor(name, shape);
        require(has(name), "the checkpoint has no tensor ", name);
        const StoredTensor &tensor = tensors_.at(name);
        require(shape.empty() || tensor.shape == shape, name, " has the shape ", Json(tensor.shape),
                ", but config.json makes it ", Json(shape));
        require(element_bytes(tensor.type) > (may_be_fp8 ? 0 : 1), name, " has the type ", tensor.type,
                ", but must be BF16, F16", may_be_fp8 ? ", F8_E4M3" : "", " or F32");
        taken_.insert(name);
        return tensor;
    }

    /// One that is left over would be a part of the model that is not computed.
    void require_all_taken() const {
        // Activations and the cache stay in BF16, so they need no scales.
        const std::regex needless(
            R"(.*\.(inv_freq|input_scale|input_scale_ub|activation_scale|(k|v|kv|q|prob)_scale))");
        for (const auto &[name, tensor] : tensors_)
            require(taken_.contains(name) || (name.size() < 256 && std::regex_match(name, needless)),
                    "the checkpoint has a tensor ", name, ", but the model in config.json has no use for it");
    }

private:
    static int element_bytes(const std::string &type) {
        return type == "F32" ? 4 : type == "BF16" || type == "F16" ? 2 : type == "F8_E4M3" ? 1 : 0;
    }

    void read_file(const Path &path) try {
        const std::string where = path.string();
        const int file = is_regular_file(path) ? open(path.c_str(), O_RDONLY) : -1;
        require(file >= 0, where, " can't be opened");
        const uint64_t size = file_size(path);
        void *mapped = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
        close(file);
        require(size >= 8, where, " is cut short: it has ", size, " bytes");
        require(mapped != MAP_FAILED, where, " can't be mapped: ", std::strerror(errno));
        maps_.emplace_back(mapped, [size](void *start) { munmap(start, size); });

        const std::string_view bytes(static_cast<const char *>(mapped), size);
        require(!bytes.starts_with("version "), where,
                " is only a Git LFS pointer; fetch the file with `git lfs pull`");
        const uint64_t header_size = *static_cast<const uint64_t *>(mapped);
        require(header_size <= size - 8, where, " is cut short, or is no safetensors file: its header would have ",
                header_size, " bytes, of ", size);
        const std::string_view data = bytes.substr(8 + header_size);
        Json header = parse_object(bytes.substr(8, header_size), "the header of " + where);
        header.erase("__metadata__");
        std::multiset<std::array<uint64_t, 2>> spans;
        for (const auto &[name, entry] : header.items()) {
            const auto [begin, end] = *spans.insert(entry.at("data_offsets").get<std::array<uint64_t, 2>>());
            require(begin <= end && end <= data.size(), where, " is cut short: ", name, " lies from ", begin, " to ",
                    end, ", but the data has ", data.size(), " bytes");
            const StoredTensor tensor{name, entry.at("dtype"), entry.at("shape"), data.data() + begin};
            double needed = element_bytes(tensor.type);
            for (const int64_t extent : tensor.shape) needed *= static_cast<double>(extent);
            require(element_bytes(tensor.type) == 0 || needed == static_cast<double>(end - begin), where, ": ", name,
                    " has ", end - begin, " bytes, but its type and shape make ", needed);
            require(tensors_.emplace(name, tensor).second, where, ": ", name, " is in another file too");
        }
        uint64_t filled = 0;
        for (const auto &[begin, end] : spans)
            require(begin == std::exchange(filled, end), where, ": its tensors overlap, or leave a gap, at ", begin);
        require(filled == data.size(), where, " has ", data.size() - filled, " bytes after its last tensor");
    } catch (const Json::exception &error) {
        throw std::runtime_error("the header of " + path.string() + " is damaged: " + error.what());
    }

    /// Each is a window on the same noise, which repeats as far as it must. A norm's gains are 1.
    StoredTensor random_tensor(const std::string &name, const Shape &shape) {
        static const std::vector<uint16_t> ones(1 << 16, to_bf16(1));
        if (shape.size() == 1) return {name, "BF16", shape, reinterpret_cast<const char *>(ones.data())};
        constexpr size_t period = (1 << 22) - 3;
        const size_t first = std::hash<std::string>()(name) % period / 8 * 8, end = first + shape[0] * shape[1];
        require(end < size_t{1} << 32, name, " is too large for --random-weights");
        noise_.reserve(end);
        while (noise_.size() < end) noise_.push_back(noise_[noise_.size() - period]);
        return {name, "BF16", shape, reinterpret_cast<const char *>(noise_.data() + first)};
    }

    std::vector<std::shared_ptr<void>> maps_;
    std::map<std::string, StoredTensor> tensors_;
    std::set<std::string> taken_;
    std::vector<uint16_t> noise_;
};
