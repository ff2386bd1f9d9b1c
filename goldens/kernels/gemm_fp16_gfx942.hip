// gemm for gfx942. Launch it with 128 threads in x.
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
typedef f16 f16x4 __attribute__((ext_vector_type(4)));
typedef f32 f32x4 __attribute__((ext_vector_type(4)));
typedef i32 i32x4 __attribute__((ext_vector_type(4)));
typedef u32 u32x4 __attribute__((ext_vector_type(4)));

template <class To, class From> RK_INLINE To rk_as(From bits) {
  return __builtin_bit_cast(To, bits);
}

template <class Integer> RK_INLINE Integer rk_min(Integer a, Integer b) { return a < b ? a : b; }

template <class Integer> RK_INLINE Integer rk_max(Integer a, Integer b) { return a > b ? a : b; }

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
    char*, u32, u32, u64, u64, char*, u32, u32, u64, u64, char*, u32, u32, u64, u64) asm("gemm");

__global__ __attribute__((amdgpu_flat_work_group_size(128, 128)))
void kernel(
    char* a, u32 a_size0, u32 a_size1, u64 a_stride0, u64 a_stride1,
    char* b, u32 b_size0, u32 b_size1, u64 b_stride0, u64 b_stride1,
    char* c, u32 c_size0, u32 c_size1, u64 c_stride0, u64 c_stride1) {
  __shared__ __attribute__((aligned(16))) char lds_bytes[4096];
  RK_LDS char* const lds = (RK_LDS char*)lds_bytes;
  u32 thread = __builtin_amdgcn_workitem_id_x();
  // gemm.py:9: row, col = rk.program_id(0) * BM, rk.program_id(1) * BN
  u32 group_x = __builtin_amdgcn_workgroup_id_x();
  u32 v0 = group_x << 5;
  u32 group_y = __builtin_amdgcn_workgroup_id_y();
  u32 v1 = group_y << 5;
  // gemm.py:12: x = rk.load(a, (row, k), (BM, BK))
  bool flag0 = v0 < a_size0;
  u32 v2 = (thread >> 2) & 31;
  u32 v3 = u32(a_stride0);
  u32 v4 = ((thread & 3) << 3) << 1;
  u32 v5 = (v2 * v3) + v4;
  u32 v6 = v0 * v3;
  buffer window0 = rk_buffer(a, 0, u64((flag0 && (0 < a_size1)) ? 0x80000000u : 0u), 0x27000);
  i32x4 loaded0 = rk_load_b128(window0, v6 + v5, 0);
  // gemm.py:13: w = rk.load(b, (col, k), (BN, BK))
  bool flag1 = v1 < b_size0;
  u32 v7 = u32(b_stride0);
  u32 v8 = (v2 * v7) + v4;
  u32 v9 = v1 * v7;
  buffer window1 = rk_buffer(b, 0, u64((flag1 && (0 < b_size1)) ? 0x80000000u : 0u), 0x27000);
  i32x4 loaded1 = rk_load_b128(window1, v9 + v8, 0);
  // gemm.py:12: x = rk.load(a, (row, k), (BM, BK))
  u32 lds_offset0 = ((thread & 127) << 4) ^ (((thread >> 3) & 1) << 5);
  *(RK_LDS i32x4*)(lds + i32(lds_offset0)) = loaded0;
  // gemm.py:13: w = rk.load(b, (col, k), (BN, BK))
  *(RK_LDS i32x4*)(lds + i32(lds_offset0 + 2048)) = loaded1;
  // gemm.py:11: for k in range(0, a.shape[1], BK):
  f32x4 acc0;
  f32x4 acc1;
  if (0 < i32(a_size1)) {
    u32 v10 = 0;
    f32x4 acc2 = f32x4(0.0f);
    f32x4 acc3 = f32x4(0.0f);
    bool again0;
    #pragma nounroll
    do {
      u32 v11 = v10 + 32;
      u32 v12 = (a_size1 - v10 - 1) >> 5;
      bool flag2 = v11 < a_size1;
      u32 v13 = u32(rk_min<i32>(i32(rk_min<u32>(v12, 0x7ffffffe) + 1), i32(flag2 ? (u32(i32(a_size1 - 32 - v11) >> 5) + 1) : 1u)));
      bool flag3 = v11 < b_size1;
      u32 v14 = u32(rk_min<i32>(i32(v13), i32(flag3 ? (u32(i32(b_size1 - 32 - v11) >> 5) + 1) : 1u)));
      u32 v15 = u32(rk_max<i32>(i32(v14), 1));
      // gemm.py:12: x = rk.load(a, (row, k), (BM, BK))
      u32 v16 = v10 << 1;
      u32 v17 = v6 + v16 + v5;
      buffer window2 = rk_buffer(a, 0, u64((flag0 && flag2) ? 0x80000000u : 0u), 0x27000);
      // gemm.py:13: w = rk.load(b, (col, k), (BN, BK))
      u32 v18 = v9 + v16 + v8;
      buffer window3 = rk_buffer(b, 0, u64((flag1 && flag3) ? 0x80000000u : 0u), 0x27000);
      // gemm.py:12: x = rk.load(a, (row, k), (BM, BK))
      u32 v19 = ((thread & 15) << 6) + (((thread >> 4) & 3) << 4);
      u32 v20 = ((thread >> 1) & 1) << 5;
      u32 lds_offset1 = (v19 + (((thread >> 6) & 1) << 10)) ^ v20;
      // gemm.py:13: w = rk.load(b, (col, k), (BN, BK))
      u32 lds_offset2 = v19 ^ v20;
      // gemm.py:11: for k in range(0, a.shape[1], BK):
      u32 v21 = 0;
      bool again1;
      #pragma nounroll
      do {
        __builtin_amdgcn_s_waitcnt(49279);
        rk_lds_fence(__ATOMIC_RELEASE, "workgroup");
        __builtin_amdgcn_s_barrier();
        rk_lds_fence(__ATOMIC_ACQUIRE, "workgroup");
        // gemm.py:12: x = rk.load(a, (row, k), (BM, BK))
        i32x4 loaded2 = *(RK_LDS i32x4*)(lds + i32(lds_offset1));
        // gemm.py:13: w = rk.load(b, (col, k), (BN, BK))
        i32x4 loaded3 = *(RK_LDS i32x4*)(lds + i32(lds_offset2 + 2048));
        __builtin_amdgcn_sched_barrier(0);
        // gemm.py:14: acc = rk.mma(x, w.T, acc)
        f16x4 rhs0 = rk_as<f16x4>(loaded2.s01);
        acc2 = __builtin_amdgcn_mfma_f32_16x16x16f16(rk_as<f16x4>(loaded3.s01), rhs0, acc2, 0, 0, 0);
        __builtin_amdgcn_sched_barrier(0);
        // gemm.py:13: w = rk.load(b, (col, k), (BN, BK))
        i32x4 loaded4 = *(RK_LDS i32x4*)(lds + i32(lds_offset2 + 3072));
        // gemm.py:12: x = rk.load(a, (row, k), (BM, BK))
        u32 v22 = v21 << 6;
        i32x4 loaded5 = rk_load_b128(window2, v17 + v22 + 64, 0);
        __builtin_amdgcn_sched_barrier(0);
        __builtin_amdgcn_sched_barrier(0);
        // gemm.py:14: acc = rk.mma(x, w.T, acc)
        acc3 = __builtin_amdgcn_mfma_f32_16x16x16f16(rk_as<f16x4>(loaded4.s01), rhs0, acc3, 0, 0, 0);
        // gemm.py:13: w = rk.load(b, (col, k), (BN, BK))
        i32x4 loaded6 = rk_load_b128(window3, v18 + v22 + 64, 0);
        __builtin_amdgcn_sched_barrier(0);
        // gemm.py:14: acc = rk.mma(x, w.T, acc)
        f16x4 rhs1 = rk_as<f16x4>(loaded2.s23);
        acc2 = __builtin_amdgcn_mfma_f32_16x16x16f16(rk_as<f16x4>(loaded3.s23), rhs1, acc2, 0, 0, 0);
        acc3 = __builtin_amdgcn_mfma_f32_16x16x16f16(rk_as<f16x4>(loaded4.s23), rhs1, acc3, 0, 0, 0);
        __builtin_amdgcn_sched_barrier(0);
        // gemm.py:11: for k in range(0, a.shape[1], BK):
        __builtin_amdgcn_s_waitcnt(49279);
        rk_lds_fence(__ATOMIC_RELEASE, "workgroup");
        __builtin_amdgcn_s_barrier();
        rk_lds_fence(__ATOMIC_ACQUIRE, "workgroup");
        // gemm.py:12: x = rk.load(a, (row, k), (BM, BK))
        *(RK_LDS i32x4*)(lds + i32(lds_offset0)) = loaded5;
        // gemm.py:13: w = rk.load(b, (col, k), (BN, BK))
        *(RK_LDS i32x4*)(lds + i32(lds_offset0 + 2048)) = loaded6;
        // gemm.py:11: for k in range(0, a.shape[1], BK):
        u32 v23 = v21 + 1;
        again1 = i32(v23) < i32(v15);
        v21 = v23;
      } while (again1);
      again0 = v15 <= v12;
      v10 = v10 + (v15 << 5);
    } while (again0);
    acc0 = acc2;
    acc1 = acc3;
  } else {
    acc0 = f32x4(0.0f);
    acc1 = f32x4(0.0f);
  }
  u32 v24 = rk_in_vgpr(thread);
  // gemm.py:15: rk.store(c, (row, col), acc.astype(c.dtype))
  u32 v25 = u32(c_stride0);
  u32 v26 = (((v24 & 15) + (((v24 >> 6) & 1) << 4)) * v25) + ((((v24 >> 4) & 3) << 2) << 2);
  u32 offset0 = (v0 * v25) + (v1 << 2) + v26;
  buffer window4 = rk_buffer(c, 0, u64(((v0 < c_size0) && (v1 < c_size1)) ? 0x80000000u : 0u), 0x27000);
  rk_store_b128(rk_as<i32x4>(acc0), window4, offset0, 0);
  rk_store_b128(rk_as<i32x4>(acc1), window4, offset0 + 64, 0);
}

}  // namespace rk
