// atom for gfx1250. Launch it with 32 threads in x.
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
typedef __bf16 bf16;
typedef float f32;
typedef bf16 bf16x16 __attribute__((ext_vector_type(16)));
typedef f32 f32x8 __attribute__((ext_vector_type(8)));
typedef i32 i32x2 __attribute__((ext_vector_type(2)));
typedef i32 i32x4 __attribute__((ext_vector_type(4)));
typedef i32 i32x8 __attribute__((ext_vector_type(8)));
typedef u32 u32x4 __attribute__((ext_vector_type(4)));

template <class To, class From> RK_INLINE To rk_as(From bits) {
  return __builtin_bit_cast(To, bits);
}

template <class Integer> RK_INLINE Integer rk_min(Integer a, Integer b) { return a < b ? a : b; }

RK_INLINE i32x8 rk_join(i32x4 p0, i32x4 p1) {
  return {p0[0], p0[1], p0[2], p0[3],
          p1[0], p1[1], p1[2], p1[3]};
}

// A buffer access beyond `size` reads zero or is dropped. That is how lanes are masked.
#if __has_builtin(__builtin_amdgcn_make_buffer_rsrc)
typedef __amdgpu_buffer_rsrc_t buffer;
#define rk_buffer __builtin_amdgcn_make_buffer_rsrc
RK_INLINE void rk_store_b128(i32x4 value, buffer to, u32 lane, u32 scalar) {
  __builtin_amdgcn_raw_buffer_store_b128((u32x4)value, to, lane, scalar, 0);
}
#else
struct buffer { char* base; u64 size; };
RK_INLINE buffer rk_buffer(char* base, u16, u64 size, u32) { return {base, size}; }
RK_INLINE void rk_store_b128(i32x4 value, buffer to, u32 lane, u32 scalar) {
  if (lane < to.size) __builtin_memcpy(to.base + lane + scalar, &value, 16);
}
#endif

// Starts a copy of a 2-D tile into LDS. The descriptor's further groups are zero.
RK_INLINE void rk_tensor_load(i32x4 addresses, i32x8 shape) {
#if __clang_major__ >= 23
  __builtin_amdgcn_tensor_load_to_lds((u32x4)addresses, shape, i32x4(0), i32x4(0), i32x8(0), 0);
#else
  __builtin_amdgcn_tensor_load_to_lds(addresses, shape, i32x4(0), i32x4(0), 0);
#endif
}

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
  __shared__ __attribute__((aligned(16))) char lds_bytes[2560];
  RK_LDS char* const lds = (RK_LDS char*)lds_bytes;
  u32 thread = __builtin_amdgcn_workitem_id_x();
  u32 v0 = __builtin_amdgcn_readfirstlane(thread);
  // sources.py:8: x = rk.load(a, (0, 0), (M, K))
  bool flag0 = 0 < a_size1;
  u32 v1 = (v0 >> 5) << 4;
  u32 v2 = ((0 < a_size0) && flag0) ? ((v1 < a_size0) ? rk_min<u32>(a_size0 - v1, 16) : 0u) : 0u;
  u64 v3 = u64(i32(v1));
  u64 v4 = ((u64(a) + (v3 * a_stride0)) & 0x1ffffffffffffff) | 0x8000000000000000;
  i32x2 v5 = rk_as<i32x2>(v4);
  u32 v6 = u32(u64(lds)) + (v1 * 80);
  i32x8 v7 = i32x8{0x6d00000, i32(((flag0 ? rk_min<u32>(a_size1, 32) : 0u) << 1) << 16), i32(v2 << 16), 0x400000, 16, i32(u32(a_stride0)), 0, 0};
  rk_tensor_load(i32x4{1, i32(v6), v5[0], v5[1]}, v7);
  // sources.py:9: w = rk.load(b, (0, 0), (N, K))
  bool flag1 = 0 < b_size1;
  u32 v8 = ((0 < b_size0) && flag1) ? ((v1 < b_size0) ? rk_min<u32>(b_size0 - v1, 16) : 0u) : 0u;
  u64 v9 = ((u64(b) + (v3 * b_stride0)) & 0x1ffffffffffffff) | 0x8000000000000000;
  i32x2 v10 = rk_as<i32x2>(v9);
  i32x8 v11 = i32x8{0x6d00000, i32(((flag1 ? rk_min<u32>(b_size1, 32) : 0u) << 1) << 16), i32(v8 << 16), 0x400000, 16, i32(u32(b_stride0)), 0, 0};
  rk_tensor_load(i32x4{1, i32(v6 + 1280), v10[0], v10[1]}, v11);
  // sources.py:8: x = rk.load(a, (0, 0), (M, K))
  __builtin_amdgcn_s_wait_tensorcnt(0);
  rk_s_wait_dscnt(0);
  rk_lds_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  rk_lds_fence(__ATOMIC_ACQUIRE, "workgroup");
  u32 v12 = thread & 15;
  u32 v13 = (thread >> 4) & 1;
  u32 lds_offset0 = (v12 * 80) + (v13 << 4);
  // sources.py:9: w = rk.load(b, (0, 0), (N, K))
  i32x4 rhs0 = *(RK_LDS i32x4*)(lds + i32(lds_offset0 + 1312));
  i32x4 rhs1 = *(RK_LDS i32x4*)(lds + i32(lds_offset0 + 1280));
  // sources.py:8: x = rk.load(a, (0, 0), (M, K))
  i32x4 lhs0 = *(RK_LDS i32x4*)(lds + i32(lds_offset0 + 32));
  i32x4 lhs1 = *(RK_LDS i32x4*)(lds + i32(lds_offset0));
  __builtin_amdgcn_sched_barrier(0);
  // sources.py:10: rk.store(d, (0, 0), rk.mma(x, w.T, rk.zeros((M, N), C), atom=ATOM))
  f32x8 acc0 = __builtin_amdgcn_wmma_f32_16x16x32_bf16(0, rk_as<bf16x16>(rk_join(lhs1, lhs0)), 0, rk_as<bf16x16>(rk_join(rhs1, rhs0)), 0, f32x8(0.0f), 0, 0);
  __builtin_amdgcn_sched_barrier(0);
  __builtin_amdgcn_sched_barrier(0);
  rk_s_wait_dscnt(0);
  rk_lds_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  rk_lds_fence(__ATOMIC_ACQUIRE, "workgroup");
  u32 lds_offset1 = ((v12 << 2) + (v13 << 9)) ^ (v13 << 6);
  *(RK_LDS u32*)(lds + i32(lds_offset1)) = rk_as<u32>(acc0[0]);
  u32 lds_offset2 = lds_offset1 ^ 64;
  *(RK_LDS u32*)(lds + i32(lds_offset2)) = rk_as<u32>(acc0[1]);
  *(RK_LDS u32*)(lds + i32(lds_offset1 + 128)) = rk_as<u32>(acc0[2]);
  *(RK_LDS u32*)(lds + i32(lds_offset2 + 128)) = rk_as<u32>(acc0[3]);
  *(RK_LDS u32*)(lds + i32(lds_offset1 + 256)) = rk_as<u32>(acc0[4]);
  *(RK_LDS u32*)(lds + i32(lds_offset2 + 256)) = rk_as<u32>(acc0[5]);
  *(RK_LDS u32*)(lds + i32(lds_offset1 + 384)) = rk_as<u32>(acc0[6]);
  *(RK_LDS u32*)(lds + i32(lds_offset2 + 384)) = rk_as<u32>(acc0[7]);
  rk_s_wait_dscnt(0);
  rk_lds_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  rk_lds_fence(__ATOMIC_ACQUIRE, "workgroup");
  u32 lds_offset3 = (thread & 31) << 4;
  i32x4 loaded0 = *(RK_LDS i32x4*)(lds + i32(lds_offset3));
  i32x4 loaded1 = *(RK_LDS i32x4*)(lds + i32((lds_offset3 ^ 64) + 512));
  u32 v14 = u32(d_stride0);
  u32 offset0 = (((thread >> 2) & 7) * v14) + (((thread & 3) << 2) << 2);
  buffer window0 = rk_buffer(d, 0, u64(((0 < d_size0) && (0 < d_size1)) ? 0x80000000u : 0u), 0);
  rk_store_b128(loaded0, window0, offset0, 0);
  rk_store_b128(loaded1, window0, offset0, v14 << 3);
}

}  // namespace rk
