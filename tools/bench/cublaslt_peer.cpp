#include "tools/bench/cublaslt_peer.h"

#include "tools/check/product.h"

#include <cublasLt.h>

#include <array>

namespace sylvite::bench {
namespace {

using oracle::Scale;

void check(cublasStatus_t status) {
    if (status != CUBLAS_STATUS_SUCCESS)
        throw std::runtime_error(std::string("cuBLASLt: ") + cublasLtGetStatusName(status));
}

cudaDataType data_type(sylvite_type type) {
    switch (type) {
    case SYLVITE_BF16: return CUDA_R_16BF;
    case SYLVITE_F16: return CUDA_R_16F;
    case SYLVITE_E4M3: return CUDA_R_8F_E4M3;
    case SYLVITE_E5M2: return CUDA_R_8F_E5M2;
    default: return CUDA_R_32F;
    }
}

int32_t scale_mode(Scale scale) {
    switch (scale) {
    case Scale::row: return CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F;
    case Scale::block_1x128: return CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F;
    case Scale::block_128x128: return CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F;
    default: return CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F;
    }
}

/// cuBLASLt is column-major, so it computes the transposed product: its A is our b.
class Plan {
public:
    explicit Plan(const Workload &workload) : workload_(workload), operations_(workload.sets.size()) {
        const oracle::Product &p = *workload.call.as<oracle::Product>();
        for (const oracle::BoundCall &set : workload.sets)
            sets_.push_back({set.find("a")->tensor, set.find("b")->tensor, set.find("out")->tensor});
        const Operands &first = sets_[0];
        for (const auto &[layout, t] :
             {std::pair(&a_, &first.b), std::pair(&b_, &first.a), std::pair(&out_, &first.out)}) {
            const int inner = t->strides[1] == 1 ? 1 : 0;
            check(cublasLtMatrixLayoutInit(layout, data_type(t->type), t->shape[inner], t->shape[1 - inner],
                                           t->shape[inner]));
        }
        for (size_t i = 0; i < operations_.size(); i++) {
            const auto set = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
                check(cublasLtMatmulDescSetAttribute(&operations_[i], attribute, static_cast<const void *>(&value),
                                                     sizeof(value)));
            };
            check(cublasLtMatmulDescInit(&operations_[i], CUBLAS_COMPUTE_32F, CUDA_R_32F));
            set(CUBLASLT_MATMUL_DESC_TRANSA, first.b.strides[1] == 1 ? CUBLAS_OP_T : CUBLAS_OP_N);
            set(CUBLASLT_MATMUL_DESC_TRANSB, first.a.strides[1] == 1 ? CUBLAS_OP_N : CUBLAS_OP_T);
            const oracle::Argument *scale_a = workload.sets[i].find("scale_a"),
                                   *scale_b = workload.sets[i].find("scale_b");
            if (scale_a == nullptr || scale_b == nullptr) continue;
            set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, scale_b->tensor.data);
            set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, scale_a->tensor.data);
            set(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, scale_mode(p.scale_b));
            set(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, scale_mode(p.scale_a));
            set(CUBLASLT_MATMUL_DESC_FAST_ACCUM, static_cast<int8_t>(p.fast_accum));
        }
    }

    std::vector<cublasLtMatmulAlgo_t> algorithms() {
        cublasLtMatmulPreferenceOpaque_t preference;
        check(cublasLtMatmulPreferenceInit(&preference));
        check(cublasLtMatmulPreferenceSetAttribute(&preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                                   &workspace_bytes, sizeof(workspace_bytes)));
        std::array<cublasLtMatmulHeuristicResult_t, 8> results{};
        int count = 0;
        if (cublasLtMatmulAlgoGetHeuristic(handle(), operations_.data(), &a_, &b_, &out_, &out_, &preference,
                                           results.size(), results.data(), &count) != CUBLAS_STATUS_SUCCESS)
            return {};
        std::vector<cublasLtMatmulAlgo_t> found;
        for (int i = 0; i < count; i++)
            if (run(0, results[i].algo) == CUBLAS_STATUS_SUCCESS) found.push_back(results[i].algo);
        return found;
    }

    cublasStatus_t run(int set, const cublasLtMatmulAlgo_t &algorithm) {
        static const oracle::DeviceMemory workspace = oracle::allocate_on_device(workspace_bytes);
        const float one = 1, zero = 0;
        const Operands &t = sets_[set];
        return cublasLtMatmul(handle(), &operations_[set], &one, t.b.data, &a_, t.a.data, &b_, &zero, t.out.data, &out_,
                              t.out.data, &out_, &algorithm, workspace.get(), workspace_bytes, workload_.stream.handle);
    }

private:
    struct Operands {
        Tensor a, b, out;
    };

    static cublasLtHandle_t handle() {
        static cublasLtHandle_t handle = nullptr;
        if (handle == nullptr) check(cublasLtCreate(&handle));
        return handle;
    }

    const Workload &workload_;
    std::vector<Operands> sets_;
    std::vector<cublasLtMatmulDescOpaque_t> operations_;
    cublasLtMatrixLayoutOpaque_t a_{}, b_{}, out_{};
};

} // namespace

std::optional<oracle::AnyCall> bare_product(const oracle::AnyCall &call) {
    const oracle::Product &fused = *call.as<oracle::Product>();
    oracle::AnyCall bare = oracle::catalog().mode(sylvite_type_bytes(fused.b_type) == 1 ? "fp8-tensor" : "bf16");
    oracle::Product &product = *bare.as<oracle::Product>();
    if (typeid(product) == typeid(fused)) return std::nullopt;
    product = fused;
    if (fused.is_gated()) product.n *= 2;
    if (oracle::BoundCall(fused).find("scales") != nullptr) product.out_type = SYLVITE_BF16;
    product.bias_type = 0;
    product.activation = SYLVITE_IDENTITY;
    return bare;
}

std::vector<Work> cublaslt_candidates(const Workload &workload) {
    const auto plan = std::make_shared<Plan>(workload);
    std::vector<Work> candidates;
    for (const cublasLtMatmulAlgo_t &algorithm : plan->algorithms())
        candidates.emplace_back([plan, algorithm](int set) { check(plan->run(set, algorithm)); });
    return candidates;
}

} // namespace sylvite::bench
