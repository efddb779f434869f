#include "caffe/backend/cuda/matmul.hpp"

#include <cublasLt.h>

#include "caffe/backend/cuda/thread_handle.hpp"
#include "caffe/error.hpp"

namespace caffe::core::cuda {
namespace {

void Check(cublasStatus_t status, Caller caller = Caller()) {
  if (status != CUBLAS_STATUS_SUCCESS)
    ThrowDeviceError("cuBLASLt", cublasGetStatusString(status), caller);
}

cublasLtHandle_t CublasLt() {
  return ThreadHandle<cublasLtHandle_t>([](auto* raw) { Check(cublasLtCreate(raw)); });
}

using Layout = Handle<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;

/// cuBLAS is column-major, so it computes the transposed product: its A is our right factor.
class Product {
 public:
  Product(const Matmul& matmul, const Target& target) : matmul_(matmul) {
    const cudaDataType_t dtype = target.compute() == DType::kBF16  ? CUDA_R_16BF
                                 : target.compute() == DType::kF16 ? CUDA_R_16F
                                                                   : CUDA_R_32F;
    const auto stored = [](cudaDataType_t type, int64_t rows, int64_t columns, bool transposed,
                           int64_t pitch = 0) {
      if (transposed) std::swap(rows, columns);
      cublasLtMatrixLayout_t raw = nullptr;
      Check(cublasLtMatrixLayoutCreate(&raw, type, columns, rows, pitch != 0 ? pitch : columns));
      return Layout(raw);
    };
    a_ = stored(dtype, matmul.depth, matmul.columns, matmul.right.transposed);
    b_ = stored(dtype, matmul.rows, matmul.depth, matmul.left.transposed, matmul.left_pitch);
    result_ = stored(matmul.unrounded ? CUDA_R_32F : dtype, matmul.rows, matmul.columns, false,
                     matmul.result_pitch);

    cublasLtMatmulDesc_t raw = nullptr;
    const bool tf32 = target.precision == Precision::kTf32;
    Check(cublasLtMatmulDescCreate(&raw, tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
                                   CUDA_R_32F));
    desc_.reset(raw);
    Set(CUBLASLT_MATMUL_DESC_TRANSA, matmul.right.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    Set(CUBLASLT_MATMUL_DESC_TRANSB, matmul.left.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    Set(CUBLASLT_MATMUL_DESC_EPILOGUE,
        matmul.bias ? (matmul.relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS)
                    : (matmul.relu ? CUBLASLT_EPILOGUE_RELU : CUBLASLT_EPILOGUE_DEFAULT));
  }

  std::vector<cublasLtMatmulHeuristicResult_t> Suggestions(size_t workspace_limit) const {
    cublasLtMatmulPreference_t raw = nullptr;
    Check(cublasLtMatmulPreferenceCreate(&raw));
    const Handle<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> preference(raw);
    const auto prefer = [raw](cublasLtMatmulPreferenceAttributes_t name, auto value) {
      Check(cublasLtMatmulPreferenceSetAttribute(raw, name, &value, sizeof(value)));
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::min<uint64_t>(32 << 20, workspace_limit));
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
           uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    // A channel view or a part of a batch is aligned to only 16 bytes.
    for (const auto name :
         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES})
      prefer(name, uint32_t{16});
    std::vector<cublasLtMatmulHeuristicResult_t> results(8);
    int count = 0;
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        CublasLt(), desc_.get(), a_.get(), b_.get(), result_.get(), result_.get(), raw,
        static_cast<int>(results.size()), results.data(), &count);
    if (status != CUBLAS_STATUS_NOT_SUPPORTED) Check(status);
    results.resize(count);
    return results;
  }

  void Run(const cublasLtMatmulHeuristicResult_t& choice, const Launch& launch) const {
    if (matmul_.bias) Set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, launch.in(2));
    const float one = 1;
    const bool adds = matmul_.addend >= 0;
    const float beta = adds ? 1 : 0;
    Check(cublasLtMatmul(CublasLt(), desc_.get(), &one, launch.in(matmul_.right.input), a_.get(),
                         launch.in(matmul_.left.input), b_.get(), &beta,
                         adds ? launch.in(matmul_.addend) : launch.out(), result_.get(),
                         launch.out(), result_.get(), &choice.algo, launch.workspace,
                         choice.workspaceSize, launch.stream));
  }

 private:
  template <typename T>
  void Set(cublasLtMatmulDescAttributes_t name, T value) const {
    Check(cublasLtMatmulDescSetAttribute(desc_.get(), name, &value, sizeof(value)));
  }

  Matmul matmul_;
  Layout a_, b_, result_;
  Handle<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> desc_;
};

}  // namespace

std::vector<Candidate> MatmulCandidates(const Matmul& matmul, const Target& target) {
  const auto product = std::make_shared<const Product>(matmul, target);
  std::vector<Candidate> candidates;
  for (const cublasLtMatmulHeuristicResult_t& choice :
       product->Suggestions(target.policy.workspace_bytes())) {
    candidates.emplace_back([product, choice, rank = candidates.size()] {
      return Kernel{[product, choice](const Launch& launch) { product->Run(choice, launch); },
                    choice.workspaceSize, Text("algorithm ", rank)};
    });
  }
  return candidates;
}

}  // namespace caffe::core::cuda
