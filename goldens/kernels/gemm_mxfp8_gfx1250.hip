// gemm for gfx1250. Launch it with 64 threads in x.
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

template <class Integer> RK_INLINE Integer rk_max(Integer a, Integer b) { return a > b ? a : b; }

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
    char*, u32, u32, u64, u64) asm("gemm");

__global__ __attribute__((amdgpu_flat_work_group_size(64, 64)))
void kernel(
    char* a, u32 a_size0, u32 a_size1, u64 a_stride0, u64 a_stride1,
    char* a_scales, u64 a_scales_stride0, u64 a_scales_stride1,
    char* b, u32 b_size0, u32 b_size1, u64 b_stride0, u64 b_stride1,
    char* b_scales, u64 b_scales_stride0, u64 b_scales_stride1,
    char* c, u32 c_size0, u32 c_size1, u64 c_stride0, u64 c_stride1) {
  __shared__ __attribute__((aligned(16))) char lds_bytes[18944];
  RK_LDS char* const lds = (RK_LDS char*)lds_bytes;
  u32 thread = __builtin_amdgcn_workitem_id_x();
  u32 v0 = __builtin_amdgcn_readfirstlane(thread);
  // gemm.py:7: def gemm(a, b, c, BM: rk.Const = 128, BN: rk.Const = 128, BK: rk.Const = 128):
  u32 v1 = u32(i32(a_size1 - 1) >> 5);
  u32 v2 = v1 + 1;
  u32 v3 = u32(i32(b_size1 - 1) >> 5);
  u32 v4 = v3 + 1;
  // gemm.py:9: row, col = rk.program_id(0) * BM, rk.program_id(1) * BN
  u32 group_x = __builtin_amdgcn_workgroup_id_x();
  u32 v5 = group_x << 5;
  u32 group_y = __builtin_amdgcn_workgroup_id_y();
  u32 v6 = group_y << 5;
  // gemm.py:12: x = rk.load(a, (row, k), (BM, BK))
  bool flag0 = v5 < a_size0;
  bool flag1 = 0 < v2;
  u32 v7 = (v0 >> 5) << 4;
  u32 v8 = v5 + v7;
  u32 v9 = (v8 < a_size0) ? rk_min<u32>(a_size0 - v8, 16) : 0u;
  u64 v10 = u64(a_scales);
  u64 v11 = u64(i32(v8));
  u64 v12 = v11 * a_scales_stride0;
  i32x2 v13 = rk_as<i32x2>(((v10 + v12) & 0x1ffffffffffffff) | 0x8000000000000000);
  u32 v14 = v7 << 2;
  u32 v15 = u32(u64(lds));
  u32 v16 = v15 + v14;
  u32 v17 = u32(a_scales_stride0);
  i32x8 v18 = i32x8{0, i32((flag1 ? rk_min<u32>(v2, 4) : 0u) << 16), i32(((flag0 && flag1) ? v9 : 0u) << 16), 0x40000, 16, i32(v17), 0, 0};
  rk_tensor_load(i32x4{1, i32(v16 + 4608), v13[0], v13[1]}, v18);
  // gemm.py:13: w = rk.load(b, (col, k), (BN, BK))
  bool flag2 = v6 < b_size0;
  bool flag3 = 0 < v4;
  u32 v19 = v6 + v7;
  u32 v20 = (v19 < b_size0) ? rk_min<u32>(b_size0 - v19, 16) : 0u;
  u64 v21 = u64(b_scales);
  u64 v22 = u64(i32(v19));
  u64 v23 = v22 * b_scales_stride0;
  i32x2 v24 = rk_as<i32x2>(((v21 + v23) & 0x1ffffffffffffff) | 0x8000000000000000);
  u32 v25 = u32(b_scales_stride0);
  i32x8 v26 = i32x8{0, i32((flag3 ? rk_min<u32>(v4, 4) : 0u) << 16), i32(((flag2 && flag3) ? v20 : 0u) << 16), 0x40000, 16, i32(v25), 0, 0};
  rk_tensor_load(i32x4{1, i32(v16 + 9344), v24[0], v24[1]}, v26);
  // gemm.py:12: x = rk.load(a, (row, k), (BM, BK))
  bool flag4 = 0 < a_size1;
  u64 v27 = u64(a);
  u64 v28 = v11 * a_stride0;
  i32x2 v29 = rk_as<i32x2>(((v27 + v28) & 0x1ffffffffffffff) | 0x8000000000000000);
  u32 v30 = v7 * 144;
  u32 v31 = v15 + v30;
  u32 v32 = u32(a_stride0);
  i32x8 v33 = i32x8{0x7100000, i32((flag4 ? rk_min<u32>(a_size1, 128) : 0u) << 16), i32(((flag0 && flag4) ? v9 : 0u) << 16), 0x800000, 16, i32(v32), 0, 0};
  rk_tensor_load(i32x4{1, i32(v31), v29[0], v29[1]}, v33);
  // gemm.py:13: w = rk.load(b, (col, k), (BN, BK))
  bool flag5 = 0 < b_size1;
  u64 v34 = u64(b);
  u64 v35 = v22 * b_stride0;
  i32x2 v36 = rk_as<i32x2>(((v34 + v35) & 0x1ffffffffffffff) | 0x8000000000000000);
  u32 v37 = u32(b_stride0);
  i32x8 v38 = i32x8{0x7100000, i32((flag5 ? rk_min<u32>(b_size1, 128) : 0u) << 16), i32(((flag2 && flag5) ? v20 : 0u) << 16), 0x800000, 16, i32(v37), 0, 0};
  rk_tensor_load(i32x4{1, i32(v31 + 4736), v36[0], v36[1]}, v38);
  // gemm.py:11: for k in range(0, a.shape[1], BK):
  f32x8 acc0;
  f32x8 acc1;
  if (0 < i32(a_size1)) {
    u32 v39 = 0;
    u32 v40 = 0;
    u32 v41 = 9472;
    f32x8 acc2 = f32x8(0.0f);
    f32x8 acc3 = f32x8(0.0f);
    bool again0;
    #pragma nounroll
    do {
      u32 v42 = v39 + 128;
      // gemm.py:12: x = rk.load(a, (row, k), (BM, BK))
      u32 v43 = u32(i32(v42) >> 5);
      // gemm.py:11: for k in range(0, a.shape[1], BK):
      u32 v44 = (a_size1 - v39 - 1) >> 7;
      bool flag6 = v43 < v2;
      u32 v45 = u32(rk_min<i32>(i32(rk_min<u32>(v44, 0x7ffffffe) + 1), i32(flag6 ? (u32(i32(v1 - 3 - v43) >> 2) + 1) : 1u)));
      bool flag7 = v43 < v4;
      u32 v46 = u32(rk_min<i32>(i32(v45), i32(flag7 ? (u32(i32(v3 - 3 - v43) >> 2) + 1) : 1u)));
      bool flag8 = v42 < a_size1;
      u32 v47 = u32(rk_min<i32>(i32(v46), i32(flag8 ? (u32(i32(a_size1 - 128 - v42) >> 7) + 1) : 1u)));
      bool flag9 = v42 < b_size1;
      u32 v48 = u32(rk_min<i32>(i32(v47), i32(flag9 ? (u32(i32(b_size1 - 128 - v42) >> 7) + 1) : 1u)));
      u32 v49 = u32(rk_max<i32>(i32(v48), 1));
      // gemm.py:12: x = rk.load(a, (row, k), (BM, BK))
      u64 v50 = u64(i32(v43));
      u64 v51 = ((v10 + (v12 + v50)) & 0x1ffffffffffffff) | 0x8000000000000000;
      i32x8 v52 = i32x8{0, i32((flag6 ? rk_min<u32>(v2 - v43, 4) : 0u) << 16), i32(((flag0 && flag6) ? v9 : 0u) << 16), 0x40000, 16, i32(v17), 0, 0};
      // gemm.py:13: w = rk.load(b, (col, k), (BN, BK))
      u64 v53 = ((v21 + (v23 + v50)) & 0x1ffffffffffffff) | 0x8000000000000000;
      i32x8 v54 = i32x8{0, i32((flag7 ? rk_min<u32>(v4 - v43, 4) : 0u) << 16), i32(((flag2 && flag7) ? v20 : 0u) << 16), 0x40000, 16, i32(v25), 0, 0};
      // gemm.py:12: x = rk.load(a, (row, k), (BM, BK))
      u64 v55 = u64(i32(v42));
      u64 v56 = ((v27 + (v28 + v55)) & 0x1ffffffffffffff) | 0x8000000000000000;
      i32x8 v57 = i32x8{0x7100000, i32((flag8 ? rk_min<u32>(a_size1 - v42, 128) : 0u) << 16), i32(((flag0 && flag8) ? v9 : 0u) << 16), 0x800000, 16, i32(v32), 0, 0};
      // gemm.py:13: w = rk.load(b, (col, k), (BN, BK))
      u64 v58 = ((v34 + (v35 + v55)) & 0x1ffffffffffffff) | 0x8000000000000000;
      i32x8 v59 = i32x8{0x7100000, i32((flag9 ? rk_min<u32>(b_size1 - v42, 128) : 0u) << 16), i32(((flag2 && flag9) ? v20 : 0u) << 16), 0x800000, 16, i32(v37), 0, 0};
      // gemm.py:12: x = rk.load(a, (row, k), (BM, BK))
      u32 v60 = thread & 15;
      u32 v61 = (v60 * 144) + (((thread >> 4) & 1) << 4);
      u32 v62 = (thread >> 5) & 1;
      u32 v63 = v61 + (v62 * 2304);
      u32 v64 = v60 << 2;
      u32 v65 = v64 + (v62 << 6);
      // gemm.py:11: for k in range(0, a.shape[1], BK):
      u32 v66 = 0;
      bool again1;
      #pragma nounroll
      do {
        __builtin_amdgcn_s_wait_tensorcnt(0);
        rk_s_wait_dscnt(0);
        rk_lds_fence(__ATOMIC_RELEASE, "workgroup");
        __builtin_amdgcn_s_barrier();
        rk_lds_fence(__ATOMIC_ACQUIRE, "workgroup");
        // gemm.py:12: x = rk.load(a, (row, k), (BM, BK))
        u32 rhs_scales0 = *(RK_LDS u32*)(lds + i32(v65 + v40 + 4608));
        // gemm.py:13: w = rk.load(b, (col, k), (BN, BK))
        u32 lds_offset0 = v64 + v40;
        u32 lhs_scales0 = *(RK_LDS u32*)(lds + i32(lds_offset0 + 9344));
        // gemm.py:12: x = rk.load(a, (row, k), (BM, BK))
        u32 lds_offset1 = v63 + v40;
        i32x4 rhs0 = *(RK_LDS i32x4*)(lds + i32(lds_offset1 + 96));
        i32x4 rhs1 = *(RK_LDS i32x4*)(lds + i32(lds_offset1 + 64));
        i32x4 rhs2 = *(RK_LDS i32x4*)(lds + i32(lds_offset1 + 32));
        i32x4 rhs3 = *(RK_LDS i32x4*)(lds + i32(lds_offset1));
        // gemm.py:13: w = rk.load(b, (col, k), (BN, BK))
        u32 lds_offset2 = v61 + v40;
        i32x4 lhs0 = *(RK_LDS i32x4*)(lds + i32(lds_offset2 + 4832));
        i32x4 lhs1 = *(RK_LDS i32x4*)(lds + i32(lds_offset2 + 4800));
        i32x4 lhs2 = *(RK_LDS i32x4*)(lds + i32(lds_offset2 + 4768));
        i32x4 lhs3 = *(RK_LDS i32x4*)(lds + i32(lds_offset2 + 4736));
        __builtin_amdgcn_sched_barrier(0);
        // gemm.py:14: acc = rk.mma(x, w.T, acc)
        i32x16 rhs4 = rk_join(rhs3, rhs2, rhs1, rhs0);
        u32 rhs_scales1 = rk_in_vgpr(rhs_scales0);
        acc2 = __builtin_amdgcn_wmma_scale_f32_16x16x128_f8f6f4(0, rk_join(lhs3, lhs2, lhs1, lhs0), 0, rhs4, 0, acc2, 0, 0, rk_in_vgpr(lhs_scales0), 0, 0, rhs_scales1, 0, 0);
        __builtin_amdgcn_sched_barrier(0);
        // gemm.py:13: w = rk.load(b, (col, k), (BN, BK))
        u32 lhs_scales1 = *(RK_LDS u32*)(lds + i32(lds_offset0 + 9408));
        i32x4 lhs4 = *(RK_LDS i32x4*)(lds + i32(lds_offset2 + 7136));
        i32x4 lhs5 = *(RK_LDS i32x4*)(lds + i32(lds_offset2 + 7104));
        i32x4 lhs6 = *(RK_LDS i32x4*)(lds + i32(lds_offset2 + 7072));
        i32x4 lhs7 = *(RK_LDS i32x4*)(lds + i32(lds_offset2 + 7040));
        // gemm.py:12: x = rk.load(a, (row, k), (BM, BK))
        u32 v67 = v15 + (v14 + v41);
        u64 v68 = u64(v66);
        u64 v69 = v68 << 2;
        i32x2 v70 = rk_as<i32x2>(v51 + v69);
        rk_tensor_load(i32x4{1, i32(v67 + 4608), v70[0], v70[1]}, v52);
        // gemm.py:13: w = rk.load(b, (col, k), (BN, BK))
        i32x2 v71 = rk_as<i32x2>(v53 + v69);
        rk_tensor_load(i32x4{1, i32(v67 + 9344), v71[0], v71[1]}, v54);
        // gemm.py:12: x = rk.load(a, (row, k), (BM, BK))
        u32 v72 = v15 + (v30 + v41);
        u64 v73 = v68 << 7;
        i32x2 v74 = rk_as<i32x2>(v56 + v73);
        rk_tensor_load(i32x4{1, i32(v72), v74[0], v74[1]}, v57);
        // gemm.py:13: w = rk.load(b, (col, k), (BN, BK))
        i32x2 v75 = rk_as<i32x2>(v58 + v73);
        rk_tensor_load(i32x4{1, i32(v72 + 4736), v75[0], v75[1]}, v59);
        __builtin_amdgcn_sched_barrier(0);
        __builtin_amdgcn_sched_barrier(0);
        // gemm.py:14: acc = rk.mma(x, w.T, acc)
        acc3 = __builtin_amdgcn_wmma_scale_f32_16x16x128_f8f6f4(0, rk_join(lhs7, lhs6, lhs5, lhs4), 0, rhs4, 0, acc3, 0, 0, rk_in_vgpr(lhs_scales1), 0, 0, rhs_scales1, 0, 0);
        __builtin_amdgcn_sched_barrier(0);
        // gemm.py:11: for k in range(0, a.shape[1], BK):
        u32 v76 = v66 + 1;
        u32 next0 = v40;
        again1 = i32(v76) < i32(v49);
        v66 = v76;
        v40 = v41;
        v41 = next0;
      } while (again1);
      again0 = v49 <= v44;
      v39 = v39 + (v49 << 7);
    } while (again0);
    acc0 = acc2;
    acc1 = acc3;
  } else {
    acc0 = f32x8(0.0f);
    acc1 = f32x8(0.0f);
  }
  u32 v77 = rk_in_vgpr(thread);
  __builtin_amdgcn_s_wait_tensorcnt(0);
  // gemm.py:15: rk.store(c, (row, col), acc.astype(c.dtype))
  u32 v78 = u32(c_stride0);
  u32 v79 = (((v77 & 15) + (((v77 >> 5) & 1) << 4)) * v78) + ((((v77 >> 4) & 1) << 3) << 2);
  u32 offset0 = (v5 * v78) + (v6 << 2) + v79;
  buffer window0 = rk_buffer(c, 0, u64(((v5 < c_size0) && (v6 < c_size1)) ? 0x80000000u : 0u), 0);
  rk_store_b128(rk_as<i32x4>(acc0.s0123), window0, offset0, 0);
  rk_store_b128(rk_as<i32x4>(acc0.s4567), window0, offset0 + 16, 0);
  rk_store_b128(rk_as<i32x4>(acc1.s0123), window0, offset0 + 64, 0);
  rk_store_b128(rk_as<i32x4>(acc1.s4567), window0, offset0 + 80, 0);
}

}  // namespace rk
