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
typedef float f32;
typedef f32 f32x8 __attribute__((ext_vector_type(8)));
typedef i32 i32x2 __attribute__((ext_vector_type(2)));
typedef i32 i32x4 __attribute__((ext_vector_type(4)));
typedef i32 i32x8 __attribute__((ext_vector_type(8)));
typedef i32 i32x16 __attribute__((ext_vector_type(16)));
typedef u32 u32x4 __attribute__((ext_vector_type(4)));

template <class To, class From> RK_INLINE To rk_as(From bits) {
  return __builtin_bit_cast(To, bits);
}

template <class Integer> RK_INLINE Integer rk_min(Integer a, Integer b) { return a < b ? a : b; }

RK_INLINE i32x16 rk_join(i32x4 p0, i32x4 p1, i32x4 p2, i32x4 p3) {
  return {p0[0], p0[1], p0[2], p0[3],
          p1[0], p1[1], p1[2], p1[3],
          p2[0], p2[1], p2[2], p2[3],
          p3[0], p3[1], p3[2], p3[3]};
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

// Matrix instructions read a constant or uniform scale from other bits than a per-lane one.
template <class Word> RK_INLINE Word rk_in_vgpr(Word scales) {
  asm("" : "+v"(scales));
  return scales;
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
    char*, u32, u32, u64, u64, char*, u64, u64, char*, u32, u32, u64, u64, char*, u64, u64,
    char*, u32, u32, u64, u64) asm("atom");

__global__ __attribute__((amdgpu_flat_work_group_size(32, 32)))
void kernel(
    char* a, u32 a_size0, u32 a_size1, u64 a_stride0, u64 a_stride1,
    char* a_scales, u64 a_scales_stride0, u64 a_scales_stride1,
    char* b, u32 b_size0, u32 b_size1, u64 b_stride0, u64 b_stride1,
    char* b_scales, u64 b_scales_stride0, u64 b_scales_stride1,
    char* d, u32 d_size0, u32 d_size1, u64 d_stride0, u64 d_stride1) {
  __shared__ __attribute__((aligned(16))) char lds_bytes[4736];
  RK_LDS char* const lds = (RK_LDS char*)lds_bytes;
  u32 thread = __builtin_amdgcn_workitem_id_x();
  u32 v0 = __builtin_amdgcn_readfirstlane(thread);
  // sources.py:7: def atom(a, b, d, ATOM: rk.Const, M: rk.Const, N: rk.Const, K: rk.Const, C: rk.C
  u32 v1 = u32(i32(a_size1 - 1) >> 5) + 1;
  u32 v2 = u32(i32(b_size1 - 1) >> 5) + 1;
  // sources.py:8: x = rk.load(a, (0, 0), (M, K))
  bool flag0 = 0 < a_size0;
  bool flag1 = 0 < v1;
  u32 v3 = (v0 >> 5) << 4;
  u32 v4 = (v3 < a_size0) ? rk_min<u32>(a_size0 - v3, 16) : 0u;
  u64 v5 = u64(i32(v3));
  u64 v6 = (u64(a_scales) + (v5 * a_scales_stride0)) & 0x1ffffffffffffff;
  i32x2 v7 = rk_as<i32x2>(v6 | 0x8000000000000000);
  u32 v8 = u32(u64(lds));
  u32 v9 = v8 + (v3 << 2);
  i32x8 v10 = i32x8{0, i32((flag1 ? rk_min<u32>(v1, 4) : 0u) << 16), i32(((flag0 && flag1) ? v4 : 0u) << 16), 0x40000, 16, i32(u32(a_scales_stride0)), 0, 0};
  rk_tensor_load(i32x4{1, i32(v9 + 2304), v7[0], v7[1]}, v10);
  // sources.py:9: w = rk.load(b, (0, 0), (N, K))
  bool flag2 = 0 < b_size0;
  bool flag3 = 0 < v2;
  u32 v11 = (v3 < b_size0) ? rk_min<u32>(b_size0 - v3, 16) : 0u;
  u64 v12 = (u64(b_scales) + (v5 * b_scales_stride0)) & 0x1ffffffffffffff;
  i32x2 v13 = rk_as<i32x2>(v12 | 0x8000000000000000);
  i32x8 v14 = i32x8{0, i32((flag3 ? rk_min<u32>(v2, 4) : 0u) << 16), i32(((flag2 && flag3) ? v11 : 0u) << 16), 0x40000, 16, i32(u32(b_scales_stride0)), 0, 0};
  rk_tensor_load(i32x4{1, i32(v9 + 4672), v13[0], v13[1]}, v14);
  // sources.py:8: x = rk.load(a, (0, 0), (M, K))
  bool flag4 = 0 < a_size1;
  u64 v15 = ((u64(a) + (v5 * a_stride0)) & 0x1ffffffffffffff) | 0x8000000000000000;
  i32x2 v16 = rk_as<i32x2>(v15);
  u32 v17 = v8 + (v3 * 144);
  i32x8 v18 = i32x8{0x7100000, i32((flag4 ? rk_min<u32>(a_size1, 128) : 0u) << 16), i32(((flag0 && flag4) ? v4 : 0u) << 16), 0x800000, 16, i32(u32(a_stride0)), 0, 0};
  rk_tensor_load(i32x4{1, i32(v17), v16[0], v16[1]}, v18);
  // sources.py:9: w = rk.load(b, (0, 0), (N, K))
  bool flag5 = 0 < b_size1;
  u64 v19 = ((u64(b) + (v5 * b_stride0)) & 0x1ffffffffffffff) | 0x8000000000000000;
  i32x2 v20 = rk_as<i32x2>(v19);
  i32x8 v21 = i32x8{0x7100000, i32((flag5 ? rk_min<u32>(b_size1, 128) : 0u) << 16), i32(((flag2 && flag5) ? v11 : 0u) << 16), 0x800000, 16, i32(u32(b_stride0)), 0, 0};
  rk_tensor_load(i32x4{1, i32(v17 + 2368), v20[0], v20[1]}, v21);
  // sources.py:8: x = rk.load(a, (0, 0), (M, K))
  __builtin_amdgcn_s_wait_tensorcnt(0);
  rk_s_wait_dscnt(0);
  rk_lds_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  rk_lds_fence(__ATOMIC_ACQUIRE, "workgroup");
  u32 v22 = thread & 15;
  u32 lds_offset0 = v22 << 2;
  // sources.py:9: w = rk.load(b, (0, 0), (N, K))
  u32 rhs_scales0 = *(RK_LDS u32*)(lds + i32(lds_offset0 + 4672));
  // sources.py:8: x = rk.load(a, (0, 0), (M, K))
  u32 lhs_scales0 = *(RK_LDS u32*)(lds + i32(lds_offset0 + 2304));
  u32 v23 = (thread >> 4) & 1;
  u32 lds_offset1 = (v22 * 144) + (v23 << 4);
  // sources.py:9: w = rk.load(b, (0, 0), (N, K))
  i32x4 rhs0 = *(RK_LDS i32x4*)(lds + i32(lds_offset1 + 2464));
  i32x4 rhs1 = *(RK_LDS i32x4*)(lds + i32(lds_offset1 + 2432));
  i32x4 rhs2 = *(RK_LDS i32x4*)(lds + i32(lds_offset1 + 2400));
  i32x4 rhs3 = *(RK_LDS i32x4*)(lds + i32(lds_offset1 + 2368));
  // sources.py:8: x = rk.load(a, (0, 0), (M, K))
  i32x4 lhs0 = *(RK_LDS i32x4*)(lds + i32(lds_offset1 + 96));
  i32x4 lhs1 = *(RK_LDS i32x4*)(lds + i32(lds_offset1 + 64));
  i32x4 lhs2 = *(RK_LDS i32x4*)(lds + i32(lds_offset1 + 32));
  i32x4 lhs3 = *(RK_LDS i32x4*)(lds + i32(lds_offset1));
  __builtin_amdgcn_sched_barrier(0);
  // sources.py:10: rk.store(d, (0, 0), rk.mma(x, w.T, rk.zeros((M, N), C), atom=ATOM))
  f32x8 acc0 = __builtin_amdgcn_wmma_scale_f32_16x16x128_f8f6f4(0, rk_join(lhs3, lhs2, lhs1, lhs0), /* b_format */ 1, rk_join(rhs3, rhs2, rhs1, rhs0), 0, f32x8(0.0f), 0, 0, rk_in_vgpr(lhs_scales0), 0, 0, rk_in_vgpr(rhs_scales0), 0, 0);
  __builtin_amdgcn_sched_barrier(0);
  __builtin_amdgcn_sched_barrier(0);
  rk_s_wait_dscnt(0);
  rk_lds_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  rk_lds_fence(__ATOMIC_ACQUIRE, "workgroup");
  u32 lds_offset2 = (lds_offset0 + (v23 << 9)) ^ (v23 << 6);
  *(RK_LDS u32*)(lds + i32(lds_offset2)) = rk_as<u32>(acc0[0]);
  u32 lds_offset3 = lds_offset2 ^ 64;
  *(RK_LDS u32*)(lds + i32(lds_offset3)) = rk_as<u32>(acc0[1]);
  *(RK_LDS u32*)(lds + i32(lds_offset2 + 128)) = rk_as<u32>(acc0[2]);
  *(RK_LDS u32*)(lds + i32(lds_offset3 + 128)) = rk_as<u32>(acc0[3]);
  *(RK_LDS u32*)(lds + i32(lds_offset2 + 256)) = rk_as<u32>(acc0[4]);
  *(RK_LDS u32*)(lds + i32(lds_offset3 + 256)) = rk_as<u32>(acc0[5]);
  *(RK_LDS u32*)(lds + i32(lds_offset2 + 384)) = rk_as<u32>(acc0[6]);
  *(RK_LDS u32*)(lds + i32(lds_offset3 + 384)) = rk_as<u32>(acc0[7]);
  rk_s_wait_dscnt(0);
  rk_lds_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  rk_lds_fence(__ATOMIC_ACQUIRE, "workgroup");
  u32 lds_offset4 = (thread & 31) << 4;
  i32x4 loaded0 = *(RK_LDS i32x4*)(lds + i32(lds_offset4));
  i32x4 loaded1 = *(RK_LDS i32x4*)(lds + i32((lds_offset4 ^ 64) + 512));
  u32 v24 = u32(d_stride0);
  u32 offset0 = (((thread >> 2) & 7) * v24) + (((thread & 3) << 2) << 2);
  buffer window0 = rk_buffer(d, 0, u64(((0 < d_size0) && (0 < d_size1)) ? 0x80000000u : 0u), 0);
  rk_store_b128(loaded0, window0, offset0, 0);
  rk_store_b128(loaded1, window0, offset0, v24 << 3);
}

}  // namespace rk
