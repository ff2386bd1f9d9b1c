// gemm for gfx950. Launch it with 128 threads in x.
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
typedef f32 f32x4 __attribute__((ext_vector_type(4)));
typedef i32 i32x4 __attribute__((ext_vector_type(4)));
typedef i32 i32x8 __attribute__((ext_vector_type(8)));
typedef u32 u32x4 __attribute__((ext_vector_type(4)));

template <class To, class From> RK_INLINE To rk_as(From bits) {
  return __builtin_bit_cast(To, bits);
}

template <class Integer> RK_INLINE Integer rk_min(Integer a, Integer b) { return a < b ? a : b; }

template <class Integer> RK_INLINE Integer rk_max(Integer a, Integer b) { return a > b ? a : b; }

RK_INLINE i32x8 rk_join(i32x4 p0, i32x4 p1) {
  return {p0[0], p0[1], p0[2], p0[3],
          p1[0], p1[1], p1[2], p1[3]};
}

RK_INLINE char* rk_offset(char* base, u64 bytes) {
  return (char*)(__attribute__((address_space(1))) char*)(u64(base) + bytes);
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

// Matrix instructions read a constant or uniform scale from other bits than a per-lane one.
template <class Word> RK_INLINE Word rk_in_vgpr(Word scales) {
  asm("" : "+v"(scales));
  return scales;
}

#if __clang_major__ >= 19
#define rk_lds_fence(...) __builtin_amdgcn_fence(__VA_ARGS__, "local")
#else
#define rk_lds_fence __builtin_amdgcn_fence
#endif

// The label names the symbol, which need not be a legal name in C++.
__global__ void kernel(
    char*, u32, u32, u64, u64, char*, u64, u64, char*, u32, u32, u64, u64, char*, u64, u64,
    char*, u32, u32, u64, u64) asm("gemm");

__global__ __attribute__((amdgpu_flat_work_group_size(128, 128)))
void kernel(
    char* a, u32 a_size0, u32 a_size1, u64 a_stride0, u64 a_stride1,
    char* a_scales, u64 a_scales_stride0, u64 a_scales_stride1,
    char* b, u32 b_size0, u32 b_size1, u64 b_stride0, u64 b_stride1,
    char* b_scales, u64 b_scales_stride0, u64 b_scales_stride1,
    char* c, u32 c_size0, u32 c_size1, u64 c_stride0, u64 c_stride1) {
  __shared__ __attribute__((aligned(16))) char lds_bytes[18432];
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
  u32 v7 = (thread >> 4) & 3;
  u32 v8 = thread ^ (v7 << 1);
  u32 lds_offset0 = ((v0 >> 6) & 1) << 11;
  u32 v9 = ((v8 >> 3) & 7) + (((v8 >> 6) & 1) << 4);
  u32 v10 = (v8 & 7) << 4;
  u32 v11 = u32(a_stride0);
  u32 v12 = (v9 * v11) + v10;
  u32 v13 = v5 * v11;
  u32 offset0 = v13 + v12;
  char* pointer0 = rk_offset(a, 0xfffffffffffff000ul);
  buffer window0 = rk_buffer(pointer0, 0, u64((flag0 && (0 < a_size1)) ? 0x80001000u : 0u), 0x27000);
  __builtin_amdgcn_raw_ptr_buffer_load_lds(window0, lds + i32(lds_offset0), 16, offset0, 4096, 0, 0);
  u32 offset1 = (v11 << 3) + 3072;
  __builtin_amdgcn_raw_ptr_buffer_load_lds(window0, lds + i32(lds_offset0), 16, offset0, offset1, 1024, 0);
  u32 lds_offset1 = ((v0 >> 5) & 3) << 7;
  u32 v14 = thread & 31;
  u32 v15 = u32(a_scales_stride0);
  u32 v16 = v14 * v15;
  u32 v17 = v5 * v15;
  buffer window1 = rk_buffer(a_scales, 0, u64((flag0 && (0 < v2)) ? 0x80000000u : 0u), 0x27000);
  __builtin_amdgcn_raw_ptr_buffer_load_lds(window1, lds + i32(lds_offset1 + 4096), 4, v17 + v16, 0, 0, 0);
  // gemm.py:13: w = rk.load(b, (col, k), (BN, BK))
  bool flag1 = v6 < b_size0;
  u32 v18 = u32(b_stride0);
  u32 v19 = (v9 * v18) + v10;
  u32 v20 = v6 * v18;
  u32 offset2 = v20 + v19;
  char* pointer1 = rk_offset(b, 0xfffffffffffff000ul);
  buffer window2 = rk_buffer(pointer1, 0, u64((flag1 && (0 < b_size1)) ? 0x80001000u : 0u), 0x27000);
  __builtin_amdgcn_raw_ptr_buffer_load_lds(window2, lds + i32(lds_offset0 + 4608), 16, offset2, 4096, 0, 0);
  u32 offset3 = (v18 << 3) + 3072;
  __builtin_amdgcn_raw_ptr_buffer_load_lds(window2, lds + i32(lds_offset0 + 4608), 16, offset2, offset3, 1024, 0);
  u32 v21 = u32(b_scales_stride0);
  u32 v22 = v14 * v21;
  u32 v23 = v6 * v21;
  buffer window3 = rk_buffer(b_scales, 0, u64((flag1 && (0 < v4)) ? 0x80000000u : 0u), 0x27000);
  __builtin_amdgcn_raw_ptr_buffer_load_lds(window3, lds + i32(lds_offset1 + 8704), 4, v23 + v22, 0, 0, 0);
  // gemm.py:11: for k in range(0, a.shape[1], BK):
  f32x4 acc0;
  f32x4 acc1;
  if (0 < i32(a_size1)) {
    u32 v24 = 0;
    u32 v25 = 0;
    u32 v26 = 9216;
    f32x4 acc2 = f32x4(0.0f);
    f32x4 acc3 = f32x4(0.0f);
    bool again0;
    #pragma nounroll
    do {
      u32 v27 = v24 + 128;
      // gemm.py:12: x = rk.load(a, (row, k), (BM, BK))
      u32 v28 = u32(i32(v27) >> 5);
      // gemm.py:11: for k in range(0, a.shape[1], BK):
      u32 v29 = (a_size1 - v24 - 1) >> 7;
      bool flag2 = v27 < a_size1;
      u32 v30 = u32(rk_min<i32>(i32(rk_min<u32>(v29, 0x7ffffffe) + 1), i32(flag2 ? (u32(i32(a_size1 - 128 - v27) >> 7) + 1) : 1u)));
      bool flag3 = v28 < v2;
      u32 v31 = u32(rk_min<i32>(i32(v30), i32(flag3 ? (u32(i32(v1 - 3 - v28) >> 2) + 1) : 1u)));
      bool flag4 = v27 < b_size1;
      u32 v32 = u32(rk_min<i32>(i32(v31), i32(flag4 ? (u32(i32(b_size1 - 128 - v27) >> 7) + 1) : 1u)));
      bool flag5 = v28 < v4;
      u32 v33 = u32(rk_min<i32>(i32(v32), i32(flag5 ? (u32(i32(v3 - 3 - v28) >> 2) + 1) : 1u)));
      u32 v34 = u32(rk_max<i32>(i32(v33), 1));
      // gemm.py:12: x = rk.load(a, (row, k), (BM, BK))
      u32 v35 = v13 + v24 + v12;
      buffer window4 = rk_buffer(pointer0, 0, u64((flag0 && flag2) ? 0x80001000u : 0u), 0x27000);
      u32 v36 = v17 + v28 + v16;
      buffer window5 = rk_buffer(a_scales, 0, u64((flag0 && flag3) ? 0x80000000u : 0u), 0x27000);
      // gemm.py:13: w = rk.load(b, (col, k), (BN, BK))
      u32 v37 = v20 + v24 + v19;
      buffer window6 = rk_buffer(pointer1, 0, u64((flag1 && flag4) ? 0x80001000u : 0u), 0x27000);
      u32 v38 = v23 + v28 + v22;
      buffer window7 = rk_buffer(b_scales, 0, u64((flag1 && flag5) ? 0x80000000u : 0u), 0x27000);
      // gemm.py:12: x = rk.load(a, (row, k), (BM, BK))
      u32 v39 = thread & 15;
      u32 v40 = (v39 << 7) + (v7 << 4);
      u32 v41 = (thread >> 6) & 1;
      u32 v42 = ((thread >> 1) & 3) << 5;
      u32 v43 = (v40 + (v41 << 11)) ^ v42;
      u32 v44 = v43 ^ 64;
      u32 v45 = (v39 << 2) + v7;
      u32 v46 = v45 + (v41 << 6);
      // gemm.py:13: w = rk.load(b, (col, k), (BN, BK))
      u32 v47 = v40 ^ v42;
      u32 v48 = v47 ^ 64;
      // gemm.py:11: for k in range(0, a.shape[1], BK):
      u32 v49 = 0;
      bool again1;
      #pragma nounroll
      do {
        __builtin_amdgcn_s_waitcnt(3952);
        __builtin_amdgcn_s_waitcnt(49279);
        rk_lds_fence(__ATOMIC_RELEASE, "workgroup");
        __builtin_amdgcn_s_barrier();
        rk_lds_fence(__ATOMIC_ACQUIRE, "workgroup");
        // gemm.py:12: x = rk.load(a, (row, k), (BM, BK))
        u8 loaded0 = *(RK_LDS u8*)(lds + i32(v46 + v25 + 4096));
        // gemm.py:13: w = rk.load(b, (col, k), (BN, BK))
        u32 lds_offset2 = v45 + v25;
        u8 loaded1 = *(RK_LDS u8*)(lds + i32(lds_offset2 + 8704));
        // gemm.py:12: x = rk.load(a, (row, k), (BM, BK))
        i32x4 rhs0 = *(RK_LDS i32x4*)(lds + i32(v44 + v25));
        i32x4 rhs1 = *(RK_LDS i32x4*)(lds + i32(v43 + v25));
        // gemm.py:13: w = rk.load(b, (col, k), (BN, BK))
        u32 lds_offset3 = v48 + v25;
        i32x4 lhs0 = *(RK_LDS i32x4*)(lds + i32(lds_offset3 + 4608));
        u32 lds_offset4 = v47 + v25;
        i32x4 lhs1 = *(RK_LDS i32x4*)(lds + i32(lds_offset4 + 4608));
        __builtin_amdgcn_sched_barrier(0);
        // gemm.py:14: acc = rk.mma(x, w.T, acc)
        i32x8 rhs2 = rk_join(rhs1, rhs0);
        u32 rhs_scales0 = rk_in_vgpr(u32(loaded0));
        acc2 = __builtin_amdgcn_mfma_scale_f32_16x16x128_f8f6f4(rk_join(lhs1, lhs0), rhs2, acc2, 0, 0, 0, rk_in_vgpr(u32(loaded1)), 0, rhs_scales0);
        __builtin_amdgcn_sched_barrier(0);
        // gemm.py:13: w = rk.load(b, (col, k), (BN, BK))
        u8 loaded2 = *(RK_LDS u8*)(lds + i32(lds_offset2 + 8768));
        i32x4 lhs2 = *(RK_LDS i32x4*)(lds + i32(lds_offset3 + 6656));
        i32x4 lhs3 = *(RK_LDS i32x4*)(lds + i32(lds_offset4 + 6656));
        // gemm.py:12: x = rk.load(a, (row, k), (BM, BK))
        u32 lds_offset5 = lds_offset0 + v26;
        u32 v50 = v49 << 7;
        u32 offset4 = v35 + v50 + 128;
        __builtin_amdgcn_raw_ptr_buffer_load_lds(window4, lds + i32(lds_offset5), 16, offset4, 4096, 0, 0);
        __builtin_amdgcn_raw_ptr_buffer_load_lds(window4, lds + i32(lds_offset5), 16, offset4, offset1, 1024, 0);
        u32 lds_offset6 = lds_offset1 + v26;
        u32 v51 = v49 << 2;
        __builtin_amdgcn_raw_ptr_buffer_load_lds(window5, lds + i32(lds_offset6 + 4096), 4, v36 + v51, 0, 0, 0);
        // gemm.py:13: w = rk.load(b, (col, k), (BN, BK))
        u32 offset5 = v37 + v50 + 128;
        __builtin_amdgcn_raw_ptr_buffer_load_lds(window6, lds + i32(lds_offset5 + 4608), 16, offset5, 4096, 0, 0);
        __builtin_amdgcn_raw_ptr_buffer_load_lds(window6, lds + i32(lds_offset5 + 4608), 16, offset5, offset3, 1024, 0);
        __builtin_amdgcn_raw_ptr_buffer_load_lds(window7, lds + i32(lds_offset6 + 8704), 4, v38 + v51, 0, 0, 0);
        __builtin_amdgcn_sched_barrier(0);
        __builtin_amdgcn_sched_barrier(0);
        // gemm.py:14: acc = rk.mma(x, w.T, acc)
        acc3 = __builtin_amdgcn_mfma_scale_f32_16x16x128_f8f6f4(rk_join(lhs3, lhs2), rhs2, acc3, 0, 0, 0, rk_in_vgpr(u32(loaded2)), 0, rhs_scales0);
        __builtin_amdgcn_sched_barrier(0);
        // gemm.py:11: for k in range(0, a.shape[1], BK):
        u32 v52 = v49 + 1;
        u32 next0 = v25;
        again1 = i32(v52) < i32(v34);
        v49 = v52;
        v25 = v26;
        v26 = next0;
      } while (again1);
      again0 = v34 <= v29;
      v24 = v24 + (v34 << 7);
    } while (again0);
    acc0 = acc2;
    acc1 = acc3;
  } else {
    acc0 = f32x4(0.0f);
    acc1 = f32x4(0.0f);
  }
  u32 v53 = rk_in_vgpr(thread);
  __builtin_amdgcn_s_waitcnt(3952);
  // gemm.py:15: rk.store(c, (row, col), acc.astype(c.dtype))
  u32 v54 = u32(c_stride0);
  u32 v55 = (((v53 & 15) + (((v53 >> 6) & 1) << 4)) * v54) + ((((v53 >> 4) & 3) << 2) << 2);
  u32 offset6 = (v5 * v54) + (v6 << 2) + v55;
  buffer window8 = rk_buffer(c, 0, u64(((v5 < c_size0) && (v6 < c_size1)) ? 0x80000000u : 0u), 0x27000);
  rk_store_b128(rk_as<i32x4>(acc0), window8, offset6, 0);
  rk_store_b128(rk_as<i32x4>(acc1), window8, offset6 + 64, 0);
}

}  // namespace rk
