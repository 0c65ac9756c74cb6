// The step's core. Each block owns one head, works in fp32 and rounds once.
// FP32, FP16 or BF16 is defined. Conversions are PTX, since NVRTC may have no CUDA headers to include.

#if defined(FP32)
typedef float Stored;
__device__ float to_float(Stored value) { return value; }
__device__ Stored to_stored(float value) { return value; }
#elif defined(FP16)
typedef unsigned short Stored;
__device__ float to_float(Stored bits) { float value; asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits)); return value; }
__device__ Stored to_stored(float value) { Stored bits; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value)); return bits; }
#else
typedef unsigned short Stored;
__device__ float to_float(Stored bits) { return __uint_as_float((unsigned)bits << 16); }
__device__ Stored to_stored(float value) { Stored bits; asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value)); return bits; }
#endif

// Every warp adds up the whole vector, so all threads get the same sum without another barrier.
__device__ float sum_of_squares(const float* values, int count) {
  float sum = 0.0f;
  for (int i = threadIdx.x % 32; i < count; i += 32) sum += values[i] * values[i];
  for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_xor_sync(0xffffffff, sum, distance);
  return sum;
}

// Returns one element of vector @ matrix. Neighbouring threads take neighbouring columns, so reads coalesce.
__device__ float dot_column(const float* vector, const Stored* matrix, int rows, int columns, int column) {
  float sum = 0.0f;
#pragma unroll 8
  for (int row = 0; row < rows; ++row) sum += vector[row] * to_float(matrix[row * columns + column]);
  return sum;
}

extern "C" __global__ void core(const Stored* q, const Stored* w0, const Stored* w1, const Stored* w2,
                                const Stored* norm_weight, Stored* out, int d, int m) {
  extern __shared__ float shared[];
  float* token = shared;       // d values: q, and later the output
  float* hidden = shared + d;  // m values
  const long long head = blockIdx.x, weights = head * d * m;

  for (int i = threadIdx.x; i < d; i += blockDim.x) token[i] = to_float(q[head * d + i]);
  __syncthreads();

  const float to_unit = 1.0f / (sqrtf(sum_of_squares(token, d)) + 1e-5f);
  for (int j = threadIdx.x; j < m; j += blockDim.x) {
    const float gate = to_unit * dot_column(token, w0 + weights, d, m, j);
    const float up = to_unit * dot_column(token, w2 + weights, d, m, j);
    hidden[j] = gate / (1.0f + expf(-gate)) * up;
  }
  __syncthreads();

  for (int i = threadIdx.x; i < d; i += blockDim.x) token[i] = dot_column(hidden, w1 + weights, m, d, i);
  __syncthreads();

  const float rms = sqrtf(sum_of_squares(token, d) / d + 1e-5f);
  for (int i = threadIdx.x; i < d; i += blockDim.x) out[head * d + i] = to_stored(token[i] / rms * to_float(norm_weight[i]));
}
