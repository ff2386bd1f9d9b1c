// atom for gfx1250. Launch it with 64 threads in x.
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
typedef f32 f32x2 __attribute__((ext_vector_type(2)));
typedef f32 f32x16 __attribute__((ext_vector_type(16)));
typedef i32 i32x2 __attribute__((ext_vector_type(2)));
typedef i32 i32x4 __attribute__((ext_vector_type(4)));
typedef i32 i32x8 __attribute__((ext_vector_type(8)));
typedef i32 i32x16 __attribute__((ext_vector_type(16)));
typedef u32 u32x4 __attribute__((ext_vector_type(4)));

template <class To, class From> RK_INLINE To rk_as(From bits) {
  return __builtin_bit_cast(To, bits);
}

template <class Integer> RK_INLINE Integer rk_min(Integer a, Integer b) { return a < b ? a : b; }

RK_INLINE f32x2 rk_fma2(f32x2 a, f32x2 b, f32x2 c) {
  return {__builtin_fmaf(a[0], b[0], c[0]), __builtin_fmaf(a[1], b[1], c[1])};
}

RK_INLINE i32x8 rk_join(i32x4 p0, i32x4 p1) {
  return {p0[0], p0[1], p0[2], p0[3],
          p1[0], p1[1], p1[2], p1[3]};
}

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

// A constant that the optimiser cannot see.
template <class T> RK_INLINE T rk_unknown(T value) {
  asm("" : "+s"(value));
  return value;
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
    char*, u32, u32, u64, u64, char*, u64, u64, f32, char*, u32, u32, u64, u64, char*, u64, u64,
    f32, char*, u32, u32, u64, u64) asm("atom");

__global__ __attribute__((amdgpu_flat_work_group_size(64, 64)))
void kernel(
    char* a, u32 a_size0, u32 a_size1, u64 a_stride0, u64 a_stride1,
    char* a_scales, u64 a_scales_stride0, u64 a_scales_stride1, f32 a_tensor_scale,
    char* b, u32 b_size0, u32 b_size1, u64 b_stride0, u64 b_stride1,
    char* b_scales, u64 b_scales_stride0, u64 b_scales_stride1, f32 b_tensor_scale,
    char* d, u32 d_size0, u32 d_size1, u64 d_stride0, u64 d_stride1) {
  __shared__ __attribute__((aligned(16))) char lds_bytes[4224];
  RK_LDS char* const lds = (RK_LDS char*)lds_bytes;
  u32 thread = __builtin_amdgcn_workitem_id_x();
  u32 v0 = __builtin_amdgcn_readfirstlane(thread);
  // sources.py:7: def atom(a, b, d, ATOM: rk.Const, M: rk.Const, N: rk.Const, K: rk.Const, C: rk.C
  u32 v1 = u32(i32(a_size1 - 1) >> 4) + 1;
  u32 v2 = u32(i32(b_size1 - 1) >> 4) + 1;
  // sources.py:10: rk.store(d, (0, 0), rk.mma(x, w.T, rk.zeros((M, N), C), atom=ATOM))
  f32 v3 = a_tensor_scale * b_tensor_scale;
  // sources.py:9: w = rk.load(b, (0, 0), (N, K))
  bool flag0 = 0 < b_size0;
  bool flag1 = 0 < v2;
  u32 v4 = v0 >> 5;
  u32 v5 = v4 << 3;
  u32 v6 = (v5 < b_size0) ? rk_min<u32>(b_size0 - v5, 8) : 0u;
  u64 v7 = u64(i32(v5));
  u64 v8 = (u64(b_scales) + (v7 * b_scales_stride0)) & 0x1ffffffffffffff;
  i32x2 v9 = rk_as<i32x2>(v8 | 0x8000000000000000);
  u32 v10 = u32(u64(lds));
  i32x8 v11 = i32x8{0, i32((flag1 ? rk_min<u32>(v2, 8) : 0u) << 16), i32(((flag0 && flag1) ? v6 : 0u) << 16), 0x80000, 8, i32(u32(b_scales_stride0)), 0, 0};
  rk_tensor_load(i32x4{1, i32(v10 + (v5 << 3) + 4096), v9[0], v9[1]}, v11);
  // sources.py:8: x = rk.load(a, (0, 0), (M, K))
  bool flag2 = 0 < a_size0;
  bool flag3 = 0 < v1;
  u32 v12 = v4 << 4;
  u32 v13 = (v12 < a_size0) ? rk_min<u32>(a_size0 - v12, 16) : 0u;
  u64 v14 = u64(i32(v12));
  u64 v15 = (u64(a_scales) + (v14 * a_scales_stride0)) & 0x1ffffffffffffff;
  i32x2 v16 = rk_as<i32x2>(v15 | 0x8000000000000000);
  i32x8 v17 = i32x8{0, i32((flag3 ? rk_min<u32>(v1, 8) : 0u) << 16), i32(((flag2 && flag3) ? v13 : 0u) << 16), 0x80000, 16, i32(u32(a_scales_stride0)), 0, 0};
  rk_tensor_load(i32x4{1, i32(v10 + (v12 << 3) + 2560), v16[0], v16[1]}, v17);
  // sources.py:9: w = rk.load(b, (0, 0), (N, K))
  u32 v18 = u32(i32(b_size1) >> 1);
  u64 v19 = ((u64(b) + (v7 * b_stride0)) & 0x1ffffffffffffff) | 0x8000000000000000;
  i32x2 v20 = rk_as<i32x2>(v19);
  i32x8 v21 = i32x8{0x6d00000, i32(((0 < v18) ? rk_min<u32>(v18, 64) : 0u) << 16), i32(((flag0 && (0 < b_size1)) ? v6 : 0u) << 16), 0x400000, 8, i32(u32(b_stride0)), 0, 0};
  rk_tensor_load(i32x4{1, i32(v10 + (v5 * 80) + 2816), v20[0], v20[1]}, v21);
  // sources.py:8: x = rk.load(a, (0, 0), (M, K))
  u32 v22 = u32(i32(a_size1) >> 1);
  u64 v23 = ((u64(a) + (v14 * a_stride0)) & 0x1ffffffffffffff) | 0x8000000000000000;
  i32x2 v24 = rk_as<i32x2>(v23);
  i32x8 v25 = i32x8{0x6d00000, i32(((0 < v22) ? rk_min<u32>(v22, 64) : 0u) << 16), i32(((flag2 && (0 < a_size1)) ? v13 : 0u) << 16), 0x400000, 16, i32(u32(a_stride0)), 0, 0};
  rk_tensor_load(i32x4{1, i32(v10 + (v12 * 80)), v24[0], v24[1]}, v25);
  __builtin_amdgcn_s_wait_tensorcnt(0);
  rk_s_wait_dscnt(0);
  rk_lds_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  rk_lds_fence(__ATOMIC_ACQUIRE, "workgroup");
  u32 v26 = thread & 15;
  // sources.py:9: w = rk.load(b, (0, 0), (N, K))
  i32x2 rhs_scales0 = *(RK_LDS i32x2*)(lds + i32((v26 << 3) + 4096));
  // sources.py:8: x = rk.load(a, (0, 0), (M, K))
  i32x2 lhs_scales0 = *(RK_LDS i32x2*)(lds + i32(((thread & 31) << 3) + 2560));
  u32 v27 = (thread >> 4) & 1;
  u32 lds_offset0 = (v26 * 80) + (v27 << 4);
  // sources.py:9: w = rk.load(b, (0, 0), (N, K))
  i32x4 rhs0 = *(RK_LDS i32x4*)(lds + i32(lds_offset0 + 2848));
  i32x4 rhs1 = *(RK_LDS i32x4*)(lds + i32(lds_offset0 + 2816));
  // sources.py:8: x = rk.load(a, (0, 0), (M, K))
  i32x4 lhs0 = *(RK_LDS i32x4*)(lds + i32(lds_offset0 + 1312));
  i32x4 lhs1 = *(RK_LDS i32x4*)(lds + i32(lds_offset0 + 1280));
  i32x4 lhs2 = *(RK_LDS i32x4*)(lds + i32(lds_offset0 + 32));
  i32x4 lhs3 = *(RK_LDS i32x4*)(lds + i32(lds_offset0));
  __builtin_amdgcn_sched_barrier(0);
  // sources.py:10: rk.store(d, (0, 0), rk.mma(x, w.T, rk.zeros((M, N), C), atom=ATOM))
  f32x16 acc0 = __builtin_amdgcn_wmma_scale16_f32_32x16x128_f4(rk_join(lhs3, lhs2, lhs1, lhs0), rk_join(rhs1, rhs0), 0, f32x16(0.0f), 0, /* a_scale_format */ 2, rk_in_vgpr(rk_as<u64>(lhs_scales0)), 0, /* b_scale_format */ 2, rk_in_vgpr(rk_as<u64>(rhs_scales0)), 0, 0);
  __builtin_amdgcn_sched_barrier(0);
  f32x2 v28 = f32x2{v3, v3};
  f32 v29 = rk_unknown(0.0f);
  f32x2 v30 = f32x2{v29, v29};
  f32x2 v31 = rk_fma2(acc0.s01, v28, v30);
  f32x2 v32 = rk_fma2(acc0.s23, v28, v30);
  f32x2 v33 = rk_fma2(acc0.s45, v28, v30);
  f32x2 v34 = rk_fma2(acc0.s67, v28, v30);
  f32x2 v35 = rk_fma2(acc0.s89, v28, v30);
  f32x2 v36 = rk_fma2(acc0.sab, v28, v30);
  f32x2 v37 = rk_fma2(acc0.scd, v28, v30);
  f32x2 v38 = rk_fma2(acc0.sef, v28, v30);
  __builtin_amdgcn_sched_barrier(0);
  rk_s_wait_dscnt(0);
  rk_lds_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  rk_lds_fence(__ATOMIC_ACQUIRE, "workgroup");
  if ((thread & 32) == 0) {
    u32 lds_offset1 = ((v26 << 2) + (v27 << 9)) ^ (v27 << 6);
    *(RK_LDS u32*)(lds + i32(lds_offset1)) = rk_as<u32>(v31[0]);
    u32 lds_offset2 = lds_offset1 ^ 64;
    *(RK_LDS u32*)(lds + i32(lds_offset2)) = rk_as<u32>(v31[1]);
    *(RK_LDS u32*)(lds + i32(lds_offset1 + 128)) = rk_as<u32>(v32[0]);
    *(RK_LDS u32*)(lds + i32(lds_offset2 + 128)) = rk_as<u32>(v32[1]);
    *(RK_LDS u32*)(lds + i32(lds_offset1 + 256)) = rk_as<u32>(v33[0]);
    *(RK_LDS u32*)(lds + i32(lds_offset2 + 256)) = rk_as<u32>(v33[1]);
    *(RK_LDS u32*)(lds + i32(lds_offset1 + 384)) = rk_as<u32>(v34[0]);
    *(RK_LDS u32*)(lds + i32(lds_offset2 + 384)) = rk_as<u32>(v34[1]);
    *(RK_LDS u32*)(lds + i32(lds_offset1 + 1024)) = rk_as<u32>(v35[0]);
    *(RK_LDS u32*)(lds + i32(lds_offset2 + 1024)) = rk_as<u32>(v35[1]);
    *(RK_LDS u32*)(lds + i32(lds_offset1 + 1152)) = rk_as<u32>(v36[0]);
    *(RK_LDS u32*)(lds + i32(lds_offset2 + 1152)) = rk_as<u32>(v36[1]);
    *(RK_LDS u32*)(lds + i32(lds_offset1 + 1280)) = rk_as<u32>(v37[0]);
    *(RK_LDS u32*)(lds + i32(lds_offset2 + 1280)) = rk_as<u32>(v37[1]);
    *(RK_LDS u32*)(lds + i32(lds_offset1 + 1408)) = rk_as<u32>(v38[0]);
    *(RK_LDS u32*)(lds + i32(lds_offset2 + 1408)) = rk_as<u32>(v38[1]);
  }
  rk_s_wait_dscnt(0);
  rk_lds_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  rk_lds_fence(__ATOMIC_ACQUIRE, "workgroup");
  u32 lds_offset3 = ((thread & 63) << 4) ^ (((thread >> 5) & 1) << 6);
  i32x4 loaded0 = *(RK_LDS i32x4*)(lds + i32(lds_offset3));
  i32x4 loaded1 = *(RK_LDS i32x4*)(lds + i32(lds_offset3 + 1024));
  u32 v39 = u32(d_stride0);
  u32 offset0 = (((thread >> 2) & 15) * v39) + (((thread & 3) << 2) << 2);
  buffer window0 = rk_buffer(d, 0, u64(((0 < d_size0) && (0 < d_size1)) ? 0x80000000u : 0u), 0);
  rk_store_b128(loaded0, window0, offset0, 0);
  rk_store_b128(loaded1, window0, offset0, v39 << 4);
}

}  // namespace rk
