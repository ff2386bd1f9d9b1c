// atom for gfx1201. Launch it with 32 threads in x.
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
typedef int i32;
typedef long i64;
typedef _Float16 f16;
typedef float f32;
typedef f16 f16x8 __attribute__((ext_vector_type(8)));
typedef f32 f32x8 __attribute__((ext_vector_type(8)));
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

// LLVM's intrinsics that clang has no builtin for.
extern "C" __device__ void rk_s_wait_dscnt(u16) asm("llvm.amdgcn.s.wait.dscnt");

#if __clang_major__ >= 19
#define rk_lds_fence(...) __builtin_amdgcn_fence(__VA_ARGS__, "local")
#else
#define rk_lds_fence __builtin_amdgcn_fence
#endif

// The label names the symbol, which need not be a legal name in C++.
__global__ void kernel(
    char*, u32, u32, u64, u64, char*, u32, u32, u64, u64, char*, u32, u32, u64, u64) asm("atom");

__global__ __attribute__((amdgpu_flat_work_group_size(32, 32)))
void kernel(
    char* a, u32 a_size0, u32 a_size1, u64 a_stride0, u64 a_stride1,
    char* b, u32 b_size0, u32 b_size1, u64 b_stride0, u64 b_stride1,
    char* d, u32 d_size0, u32 d_size1, u64 d_stride0, u64 d_stride1) {
  __shared__ __attribute__((aligned(16))) char lds_bytes[1024];
  RK_LDS char* const lds = (RK_LDS char*)lds_bytes;
  u32 thread = __builtin_amdgcn_workitem_id_x();
  // sources.py:8: x = rk.load(a, (0, 0), (M, K))
  u32 v0 = (thread >> 1) & 15;
  u32 v1 = ((thread & 1) << 3) << 1;
  buffer window0 = rk_buffer(a, 0, u64(((0 < a_size0) && (0 < a_size1)) ? 0x80000000u : 0u), 0x31027000);
  i32x4 loaded0 = rk_load_b128(window0, (v0 * u32(a_stride0)) + v1, 0);
  // sources.py:9: w = rk.load(b, (0, 0), (N, K))
  buffer window1 = rk_buffer(b, 0, u64(((0 < b_size0) && (0 < b_size1)) ? 0x80000000u : 0u), 0x31027000);
  i32x4 loaded1 = rk_load_b128(window1, (v0 * u32(b_stride0)) + v1, 0);
  // sources.py:8: x = rk.load(a, (0, 0), (M, K))
  u32 lds_offset0 = (thread & 31) << 4;
  u32 lds_offset1 = lds_offset0 ^ (((thread >> 3) & 1) << 4);
  *(RK_LDS i32x4*)(lds + i32(lds_offset1)) = loaded0;
  // sources.py:9: w = rk.load(b, (0, 0), (N, K))
  *(RK_LDS i32x4*)(lds + i32(lds_offset1 + 512)) = loaded1;
  // sources.py:8: x = rk.load(a, (0, 0), (M, K))
  rk_s_wait_dscnt(0);
  rk_lds_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  rk_lds_fence(__ATOMIC_ACQUIRE, "workgroup");
  u32 v2 = thread & 15;
  u32 v3 = (thread >> 4) & 1;
  u32 v4 = thread >> 2;
  u32 lds_offset2 = ((v2 << 5) + (v3 << 4)) ^ ((v4 & 1) << 4);
  // sources.py:9: w = rk.load(b, (0, 0), (N, K))
  i32x4 rhs0 = *(RK_LDS i32x4*)(lds + i32(lds_offset2 + 512));
  // sources.py:8: x = rk.load(a, (0, 0), (M, K))
  i32x4 lhs0 = *(RK_LDS i32x4*)(lds + i32(lds_offset2));
  __builtin_amdgcn_sched_barrier(0);
  // sources.py:10: rk.store(d, (0, 0), rk.mma(x, w.T, rk.zeros((M, N), C), atom=ATOM))
  f32x8 acc0 = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(rk_as<f16x8>(lhs0), rk_as<f16x8>(rhs0), f32x8(0.0f));
  __builtin_amdgcn_sched_barrier(0);
  __builtin_amdgcn_sched_barrier(0);
  rk_s_wait_dscnt(0);
  rk_lds_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  rk_lds_fence(__ATOMIC_ACQUIRE, "workgroup");
  u32 lds_offset3 = ((v2 << 2) + (v3 << 9)) ^ (v3 << 6);
  *(RK_LDS u32*)(lds + i32(lds_offset3)) = rk_as<u32>(acc0[0]);
  u32 lds_offset4 = lds_offset3 ^ 64;
  *(RK_LDS u32*)(lds + i32(lds_offset4)) = rk_as<u32>(acc0[1]);
  *(RK_LDS u32*)(lds + i32(lds_offset3 + 128)) = rk_as<u32>(acc0[2]);
  *(RK_LDS u32*)(lds + i32(lds_offset4 + 128)) = rk_as<u32>(acc0[3]);
  *(RK_LDS u32*)(lds + i32(lds_offset3 + 256)) = rk_as<u32>(acc0[4]);
  *(RK_LDS u32*)(lds + i32(lds_offset4 + 256)) = rk_as<u32>(acc0[5]);
  *(RK_LDS u32*)(lds + i32(lds_offset3 + 384)) = rk_as<u32>(acc0[6]);
  *(RK_LDS u32*)(lds + i32(lds_offset4 + 384)) = rk_as<u32>(acc0[7]);
  rk_s_wait_dscnt(0);
  rk_lds_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  rk_lds_fence(__ATOMIC_ACQUIRE, "workgroup");
  i32x4 loaded2 = *(RK_LDS i32x4*)(lds + i32(lds_offset0));
  i32x4 loaded3 = *(RK_LDS i32x4*)(lds + i32((lds_offset0 ^ 64) + 512));
  u32 v5 = u32(d_stride0);
  u32 offset0 = ((v4 & 7) * v5) + (((thread & 3) << 2) << 2);
  buffer window2 = rk_buffer(d, 0, u64(((0 < d_size0) && (0 < d_size1)) ? 0x80000000u : 0u), 0x31027000);
  rk_store_b128(loaded2, window2, offset0, 0);
  rk_store_b128(loaded3, window2, offset0, v5 << 3);
}

}  // namespace rk
