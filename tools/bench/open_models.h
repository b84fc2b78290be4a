// The sizes of some open language models, as their configurations give them.
#pragma once
#include <array>
#include <cstdint>

namespace sylvite::bench {

struct OpenModel {
    const char *name;
    int64_t width, inner_width;
    int64_t inner_projections; // 2 for a gate and an up projection, which are stored as one weight.
    int64_t heads, kv_heads, head_size, vocabulary;
};

// No vocabulary is odd: servers pad those, and cuBLASLt is so slow on them that they would flatter a mean.
constexpr auto open_models = std::to_array<OpenModel>({
    {"Pythia 160M", 768, 3072, 1, 12, 12, 64, 50304},
    {"Qwen2.5 0.5B", 896, 4864, 2, 14, 2, 64, 151936},
    {"Qwen3 0.6B", 1024, 3072, 2, 16, 8, 128, 151936},
    {"Gemma 3 1B", 1152, 6912, 2, 4, 1, 256, 262144},
    {"Qwen2.5 1.5B", 1536, 8960, 2, 12, 2, 128, 151936},
    {"TinyLlama 1.1B", 2048, 5632, 2, 32, 4, 64, 32000},
    {"Llama 3.2 1B", 2048, 8192, 2, 32, 8, 64, 128256},
    {"Gemma 2 2B", 2304, 9216, 2, 8, 4, 256, 256000},
    {"Qwen3 4B", 2560, 9728, 2, 32, 8, 128, 151936},
    {"Phi-2", 2560, 10240, 1, 32, 32, 80, 51200},
    {"Llama 3.2 3B", 3072, 8192, 2, 24, 8, 128, 128256},
    {"Phi-3 mini", 3072, 8192, 2, 32, 32, 96, 32064},
    {"Gemma 2 9B", 3584, 14336, 2, 16, 8, 256, 256000},
    {"Qwen2.5 7B", 3584, 18944, 2, 28, 4, 128, 152064},
    {"Llama 2 7B", 4096, 11008, 2, 32, 32, 128, 32000},
    {"Qwen3 8B", 4096, 12288, 2, 32, 8, 128, 151936},
    {"Llama 3 8B", 4096, 14336, 2, 32, 8, 128, 128256},
    {"Llama 2 13B", 5120, 13824, 2, 40, 40, 128, 32000},
    {"Mistral NeMo 12B", 5120, 14336, 2, 32, 8, 128, 131072},
    {"Phi-4", 5120, 17920, 2, 40, 10, 128, 100352},
    {"Qwen2.5 32B", 5120, 27648, 2, 40, 8, 128, 152064},
    {"GPT-NeoX 20B", 6144, 24576, 1, 64, 64, 96, 50432},
    {"Yi 34B", 7168, 20480, 2, 56, 8, 128, 64000},
    {"Llama 3 70B", 8192, 28672, 2, 64, 8, 128, 128256},
    {"Qwen2.5 72B", 8192, 29568, 2, 64, 8, 128, 152064},
});

} // namespace sylvite::bench
