// c = a @ b.T in MXFP8 on gfx1250: 128x128x128 tiles, four waves, two buffers of async copies.
// Each WITHOUT_ macro plants one fault.
#define DEVICE __attribute__((device, always_inline)) static inline
#define IN(space) __attribute__((address_space(space)))
#define UNROLLED _Pragma("unroll")

typedef int i32x4 __attribute__((ext_vector_type(4)));
typedef int i32x16 __attribute__((ext_vector_type(16)));
typedef float f32x8 __attribute__((ext_vector_type(8)));

__attribute__((shared)) i32x4 tiles[2][2][128][8];

DEVICE void copy_tile(const char* from, int k, int buffer, int side, int t) {
  UNROLLED for (int n = 0; n < 8; ++n) {
    int row = 16 * n + t / 8, chunk = t % 8;
    __builtin_amdgcn_global_load_async_to_lds_b128(
        (i32x4 IN(1)*)(from + row * k + 16 * chunk),
        (i32x4 IN(3)*)&tiles[buffer][side][row][chunk ^ row / 2 % 8], 0, 0);
  }
}

DEVICE i32x16 fragment(int buffer, int side, int row, int half) {
  union { i32x4 parts[4]; i32x16 all; } held;
  UNROLLED for (int n = 0; n < 4; ++n)
    held.parts[n] = tiles[buffer][side][row][(2 * n + half) ^ row / 2 % 8];
  return held.all;
}

DEVICE void barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

extern "C" __attribute__((global)) void gemm(const char* a, const int* a_scales, const char* b,
                                             const int* b_scales, float* c, int n, int k) {
  int t = __builtin_amdgcn_workitem_id_x(), lane = t % 16, half = t / 16 % 2;
  int m0 = 128 * __builtin_amdgcn_workgroup_id_x(), n0 = 128 * __builtin_amdgcn_workgroup_id_y();
  int wave_m = t / 64 * 64, wave_n = t / 32 % 2 * 64, steps = k / 128;
  f32x8 sums[4][4] = {};
  copy_tile(a + m0 * k, k, 0, 0, t);
  copy_tile(b + n0 * k, k, 0, 1, t);
  for (int step = 0; step < steps; ++step) {
#ifndef WITHOUT_WAIT
    __builtin_amdgcn_s_wait_asynccnt(0);
#endif
#ifndef WITHOUT_BARRIER
    barrier();
#endif
#ifdef WITHOUT_SECOND_BUFFER
    int now = 0, next = 0;
#else
    int now = step % 2, next = 1 - now;
#endif
    i32x16 x[4], w[4];
    UNROLLED for (int i = 0; i < 4; ++i) {
      x[i] = fragment(now, 0, wave_m + 16 * i + lane, half);
      w[i] = fragment(now, 1, wave_n + 16 * i + lane, half);
    }
    if (step + 1 < steps) {
      copy_tile(a + m0 * k + 128 * (step + 1), k, next, 0, t);
      copy_tile(b + n0 * k + 128 * (step + 1), k, next, 1, t);
    }
    UNROLLED for (int i = 0; i < 4; ++i) UNROLLED for (int j = 0; j < 4; ++j)
      sums[i][j] = __builtin_amdgcn_wmma_scale_f32_16x16x128_f8f6f4(
          0, x[i], 0, w[j], 0, sums[i][j],
          0, 0, a_scales[(m0 + wave_m + 16 * i + lane) * steps + step],
          0, 0, b_scales[(n0 + wave_n + 16 * j + lane) * steps + step], false, false);
  }
  UNROLLED for (int i = 0; i < 4; ++i) UNROLLED for (int j = 0; j < 4; ++j)
    UNROLLED for (int r = 0; r < 8; ++r)
      c[(m0 + wave_m + 16 * i + 8 * half + r) * n + n0 + wave_n + 16 * j + lane] = sums[i][j][r];
}
