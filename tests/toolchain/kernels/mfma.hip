// One 16x16x16 matrix instruction, then a multiply and an add that must stay apart.
#ifndef __global__
#define __global__ __attribute__((global))
#endif

typedef _Float16 half4 __attribute__((ext_vector_type(4)));
typedef float float4 __attribute__((ext_vector_type(4)));

extern "C" __global__ __attribute__((amdgpu_flat_work_group_size(64, 64)))
void tile(const half4* a, const half4* b, float* out, float alpha) {
  unsigned lane = __builtin_amdgcn_workitem_id_x();
  float4 product = __builtin_amdgcn_mfma_f32_16x16x16f16(a[lane], b[lane], float4{}, 0, 0, 0);
  out[lane] = product[0] * alpha + product[1];
}
