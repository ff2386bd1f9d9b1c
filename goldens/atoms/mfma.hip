// atom for gfx942. Launch it with 64 threads in x.
// It needs no header. Build it with -ffp-contract=off, so that it rounds as written.

#ifndef __global__
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __shared__ __attribute__((shared))
#endif
#define RK_INLINE static __device__ inline __attribute__((always_inline))
#define RK_LDS __attribute__((address_space(3)))

namespace rk {

// Integers are computed unsigned, so that they wrap. Signed operations cast.
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long u64;
typedef short i16;
typedef int i32;
typedef long i64;
typedef float f32;
typedef f32 f32x4 __attribute__((ext_vector_type(4)));
typedef i16 i16x4 __attribute__((ext_vector_type(4)));
typedef i32 i32x2 __attribute__((ext_vector_type(2)));
typedef i32 i32x4 __attribute__((ext_vector_type(4)));
typedef u32 u32x4 __attribute__((ext_vector_type(4)));

template <class To, class From> RK_INLINE To rk_as(From bits) {
  return __builtin_bit_cast(To, bits);
}

// A buffer access beyond `size` reads zero or is dropped. That is how lanes are masked.
#if __has_builtin(__builtin_amdgcn_make_buffer_rsrc)
typedef __amdgpu_buffer_rsrc_t buffer;
#define rk_buffer __builtin_amdgcn_make_buffer_rsrc
RK_INLINE i32x4 rk_load_b128(buffer from, u32 lane, u32 scalar) {
  return (i32x4)__builtin_amdgcn_raw_buffer_load_b128(from, lane, scalar, 0);
}
RK_INLINE void rk_store_b128(i32x4 value, buffer to, u32 lane, u32 scalar) {
  __builtin_amdgcn_raw_buffer_store_b128((u32x4)value, to, lane, scalar, 0);
}
#else
struct buffer { char* base; u64 size; };
RK_INLINE buffer rk_buffer(char* base, u16, u64 size, u32) { return {base, size}; }
RK_INLINE i32x4 rk_load_b128(buffer from, u32 lane, u32 scalar) {
  i32x4 value = 0;
  if (lane < from.size) __builtin_memcpy(&value, from.base + lane + scalar, 16);
  return value;
}
RK_INLINE void rk_store_b128(i32x4 value, buffer to, u32 lane, u32 scalar) {
  if (lane < to.size) __builtin_memcpy(to.base + lane + scalar, &value, 16);
}
#endif

#if __clang_major__ >= 19
#define rk_lds_fence(...) __builtin_amdgcn_fence(__VA_ARGS__, "local")
#else
#define rk_lds_fence __builtin_amdgcn_fence
#endif

// The label names the symbol, which need not be a legal name in C++.
__global__ void kernel(
    char*, u32, u32, u64, u64, char*, u32, u32, u64, u64, char*, u32, u32, u64, u64) asm("atom");

__global__ __attribute__((amdgpu_flat_work_group_size(64, 64)))
void kernel(
    char* a, u32 a_size0, u32 a_size1, u64 a_stride0, u64 a_stride1,
    char* b, u32 b_size0, u32 b_size1, u64 b_stride0, u64 b_stride1,
    char* d, u32 d_size0, u32 d_size1, u64 d_stride0, u64 d_stride1) {
  __shared__ __attribute__((aligned(16))) char lds_bytes[2048];
  RK_LDS char* const lds = (RK_LDS char*)lds_bytes;
  u32 thread = __builtin_amdgcn_workitem_id_x();
  // sources.py:8: x = rk.load(a, (0, 0), (M, K))
  u32 v0 = (thread >> 1) & 15;
  u32 v1 = ((thread & 1) << 3) << 1;
  buffer window0 = rk_buffer(a, 0, u64(((0 < a_size0) && (0 < a_size1)) ? 0x80000000u : 0u), 0x27000);
  i32x4 loaded0 = rk_load_b128(window0, (v0 * u32(a_stride0)) + v1, 0);
  // sources.py:9: w = rk.load(b, (0, 0), (N, K))
  buffer window1 = rk_buffer(b, 0, u64(((0 < b_size0) && (0 < b_size1)) ? 0x80000000u : 0u), 0x27000);
  i32x4 loaded1 = rk_load_b128(window1, (v0 * u32(b_stride0)) + v1, 0);
  // sources.py:8: x = rk.load(a, (0, 0), (M, K))
  u32 lds_offset0 = (((thread & 31) << 4) ^ (((thread >> 3) & 1) << 4)) + (((thread >> 5) & 1) << 9);
  *(RK_LDS i32x4*)(lds + i32(lds_offset0)) = loaded0;
  // sources.py:9: w = rk.load(b, (0, 0), (N, K))
  *(RK_LDS i32x4*)(lds + i32(lds_offset0 + 1024)) = loaded1;
  // sources.py:8: x = rk.load(a, (0, 0), (M, K))
  __builtin_amdgcn_s_waitcnt(49279);
  rk_lds_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  rk_lds_fence(__ATOMIC_ACQUIRE, "workgroup");
  u32 v2 = thread & 15;
  u32 v3 = (thread >> 4) & 3;
  u32 v4 = thread >> 2;
  u32 lds_offset1 = ((v2 << 5) + (v3 << 3)) ^ ((v4 & 1) << 4);
  // sources.py:9: w = rk.load(b, (0, 0), (N, K))
  i32x2 rhs0 = *(RK_LDS i32x2*)(lds + i32(lds_offset1 + 1024));
  // sources.py:8: x = rk.load(a, (0, 0), (M, K))
  i32x2 lhs0 = *(RK_LDS i32x2*)(lds + i32(lds_offset1));
  __builtin_amdgcn_sched_barrier(0);
  // sources.py:10: rk.store(d, (0, 0), rk.mma(x, w.T, rk.zeros((M, N), C), atom=ATOM))
  f32x4 acc0 = __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(rk_as<i16x4>(lhs0), rk_as<i16x4>(rhs0), f32x4(0.0f), 0, 0, 0);
  __builtin_amdgcn_sched_barrier(0);
  __builtin_amdgcn_sched_barrier(0);
  __builtin_amdgcn_s_waitcnt(49279);
  rk_lds_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  rk_lds_fence(__ATOMIC_ACQUIRE, "workgroup");
  u32 lds_offset2 = (v2 << 2) + (v3 << 8);
  *(RK_LDS u32*)(lds + i32(lds_offset2)) = rk_as<u32>(acc0[0]);
  *(RK_LDS u32*)(lds + i32(lds_offset2 + 64)) = rk_as<u32>(acc0[1]);
  *(RK_LDS u32*)(lds + i32(lds_offset2 + 128)) = rk_as<u32>(acc0[2]);
  *(RK_LDS u32*)(lds + i32(lds_offset2 + 192)) = rk_as<u32>(acc0[3]);
  __builtin_amdgcn_s_waitcnt(49279);
  rk_lds_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  rk_lds_fence(__ATOMIC_ACQUIRE, "workgroup");
  i32x4 loaded2 = *(RK_LDS i32x4*)(lds + i32((thread & 63) << 4));
  buffer window2 = rk_buffer(d, 0, u64(((0 < d_size0) && (0 < d_size1)) ? 0x80000000u : 0u), 0x27000);
  rk_store_b128(loaded2, window2, ((v4 & 15) * u32(d_stride0)) + (((thread & 3) << 2) << 2), 0);
}

}  // namespace rk
