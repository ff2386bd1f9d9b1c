; atom for gfx1250
target triple = "amdgcn-amd-amdhsa"

@__lds = internal addrspace(3) global [4224 x i8] undef, align 16

define protected amdgpu_kernel void @atom(ptr addrspace(1) %a, i32 %a_size0, i32 %a_size1, i64 %a_stride0, i64 %a_stride1, ptr addrspace(1) %a_scales, i64 %a_scales_stride0, i64 %a_scales_stride1, float %a_tensor_scale, ptr addrspace(1) %b, i32 %b_size0, i32 %b_size1, i64 %b_stride0, i64 %b_stride1, ptr addrspace(1) %b_scales, i64 %b_scales_stride0, i64 %b_scales_stride1, float %b_tensor_scale, ptr addrspace(1) %d, i32 %d_size0, i32 %d_size1, i64 %d_stride0, i64 %d_stride1) #0 !dbg !4 {
entry.0:
  %v.1 = call i32 @llvm.amdgcn.workitem.id.x()
  %v.2 = call i32 @llvm.amdgcn.readfirstlane.i32(i32 %v.1)
  %v.3 = add i32 %a_size1, -1, !dbg !7
  %v.4 = ashr i32 %v.3, 4, !dbg !7
  %v.5 = add i32 %v.4, 1, !dbg !7
  %v.6 = add i32 %b_size1, -1, !dbg !7
  %v.7 = ashr i32 %v.6, 4, !dbg !7
  %v.8 = add i32 %v.7, 1, !dbg !7
  %v.9 = fmul float %a_tensor_scale, %b_tensor_scale, !dbg !8
  %v.10 = icmp ult i32 0, %b_size0, !dbg !9
  %v.11 = icmp ult i32 0, %v.8, !dbg !9
  %v.12 = and i1 %v.10, %v.11, !dbg !9
  %v.13 = lshr i32 %v.2, 5, !dbg !9
  %v.14 = shl i32 %v.13, 3, !dbg !9
  %v.15 = sub i32 %b_size0, %v.14, !dbg !9
  %v.16 = call i32 @llvm.umin.i32(i32 %v.15, i32 8), !dbg !9
  %v.17 = icmp ult i32 %v.14, %b_size0, !dbg !9
  %v.18 = select i1 %v.17, i32 %v.16, i32 0, !dbg !9
  %v.19 = select i1 %v.12, i32 %v.18, i32 0, !dbg !9
  %v.20 = call i32 @llvm.umin.i32(i32 %v.8, i32 8), !dbg !9
  %v.21 = select i1 %v.11, i32 %v.20, i32 0, !dbg !9
  %v.22 = ptrtoint ptr addrspace(1) %b_scales to i64, !dbg !9
  %v.23 = sext i32 %v.14 to i64, !dbg !9
  %v.24 = mul i64 %v.23, %b_scales_stride0, !dbg !9
  %v.25 = add i64 %v.22, %v.24, !dbg !9
  %v.26 = and i64 %v.25, 144115188075855871, !dbg !9
  %v.27 = or i64 %v.26, -9223372036854775808, !dbg !9
  %v.28 = bitcast i64 %v.27 to <2 x i32>, !dbg !9
  %v.29 = shl i32 %v.14, 3, !dbg !9
  %v.30 = ptrtoint ptr addrspace(3) @__lds to i32, !dbg !9
  %v.31 = add i32 %v.30, %v.29, !dbg !9
  %v.32 = add i32 %v.31, 4096, !dbg !9
  %v.33 = shl i32 %v.21, 16, !dbg !9
  %v.34 = shl i32 %v.19, 16, !dbg !9
  %v.35 = trunc i64 %b_scales_stride0 to i32, !dbg !9
  %v.36 = extractelement <2 x i32> %v.28, i32 0, !dbg !9
  %v.37 = extractelement <2 x i32> %v.28, i32 1, !dbg !9
  %v.38 = insertelement <4 x i32> poison, i32 1, i32 0, !dbg !9
  %v.39 = insertelement <4 x i32> %v.38, i32 %v.32, i32 1, !dbg !9
  %v.40 = insertelement <4 x i32> %v.39, i32 %v.36, i32 2, !dbg !9
  %v.41 = insertelement <4 x i32> %v.40, i32 %v.37, i32 3, !dbg !9
  %v.42 = insertelement <8 x i32> poison, i32 0, i32 0, !dbg !9
  %v.43 = insertelement <8 x i32> %v.42, i32 %v.33, i32 1, !dbg !9
  %v.44 = insertelement <8 x i32> %v.43, i32 %v.34, i32 2, !dbg !9
  %v.45 = insertelement <8 x i32> %v.44, i32 524288, i32 3, !dbg !9
  %v.46 = insertelement <8 x i32> %v.45, i32 8, i32 4, !dbg !9
  %v.47 = insertelement <8 x i32> %v.46, i32 %v.35, i32 5, !dbg !9
  %v.48 = insertelement <8 x i32> %v.47, i32 0, i32 6, !dbg !9
  %v.49 = insertelement <8 x i32> %v.48, i32 0, i32 7, !dbg !9
  call void @llvm.amdgcn.tensor.load.to.lds.d2(<4 x i32> %v.41, <8 x i32> %v.49, i32 0), !dbg !9
  %v.50 = icmp ult i32 0, %a_size0, !dbg !10
  %v.51 = icmp ult i32 0, %v.5, !dbg !10
  %v.52 = and i1 %v.50, %v.51, !dbg !10
  %v.53 = shl i32 %v.13, 4, !dbg !10
  %v.54 = sub i32 %a_size0, %v.53, !dbg !10
  %v.55 = call i32 @llvm.umin.i32(i32 %v.54, i32 16), !dbg !10
  %v.56 = icmp ult i32 %v.53, %a_size0, !dbg !10
  %v.57 = select i1 %v.56, i32 %v.55, i32 0, !dbg !10
  %v.58 = select i1 %v.52, i32 %v.57, i32 0, !dbg !10
  %v.59 = call i32 @llvm.umin.i32(i32 %v.5, i32 8), !dbg !10
  %v.60 = select i1 %v.51, i32 %v.59, i32 0, !dbg !10
  %v.61 = ptrtoint ptr addrspace(1) %a_scales to i64, !dbg !10
  %v.62 = sext i32 %v.53 to i64, !dbg !10
  %v.63 = mul i64 %v.62, %a_scales_stride0, !dbg !10
  %v.64 = add i64 %v.61, %v.63, !dbg !10
  %v.65 = and i64 %v.64, 144115188075855871, !dbg !10
  %v.66 = or i64 %v.65, -9223372036854775808, !dbg !10
  %v.67 = bitcast i64 %v.66 to <2 x i32>, !dbg !10
  %v.68 = shl i32 %v.53, 3, !dbg !10
  %v.69 = add i32 %v.30, %v.68, !dbg !10
  %v.70 = add i32 %v.69, 2560, !dbg !10
  %v.71 = shl i32 %v.60, 16, !dbg !10
  %v.72 = shl i32 %v.58, 16, !dbg !10
  %v.73 = trunc i64 %a_scales_stride0 to i32, !dbg !10
  %v.74 = extractelement <2 x i32> %v.67, i32 0, !dbg !10
  %v.75 = extractelement <2 x i32> %v.67, i32 1, !dbg !10
  %v.76 = insertelement <4 x i32> poison, i32 1, i32 0, !dbg !10
  %v.77 = insertelement <4 x i32> %v.76, i32 %v.70, i32 1, !dbg !10
  %v.78 = insertelement <4 x i32> %v.77, i32 %v.74, i32 2, !dbg !10
  %v.79 = insertelement <4 x i32> %v.78, i32 %v.75, i32 3, !dbg !10
  %v.80 = insertelement <8 x i32> poison, i32 0, i32 0, !dbg !10
  %v.81 = insertelement <8 x i32> %v.80, i32 %v.71, i32 1, !dbg !10
  %v.82 = insertelement <8 x i32> %v.81, i32 %v.72, i32 2, !dbg !10
  %v.83 = insertelement <8 x i32> %v.82, i32 524288, i32 3, !dbg !10
  %v.84 = insertelement <8 x i32> %v.83, i32 16, i32 4, !dbg !10
  %v.85 = insertelement <8 x i32> %v.84, i32 %v.73, i32 5, !dbg !10
  %v.86 = insertelement <8 x i32> %v.85, i32 0, i32 6, !dbg !10
  %v.87 = insertelement <8 x i32> %v.86, i32 0, i32 7, !dbg !10
  call void @llvm.amdgcn.tensor.load.to.lds.d2(<4 x i32> %v.79, <8 x i32> %v.87, i32 0), !dbg !10
  %v.88 = ashr i32 %b_size1, 1, !dbg !9
  %v.89 = icmp ult i32 0, %b_size1, !dbg !9
  %v.90 = and i1 %v.10, %v.89, !dbg !9
  %v.91 = select i1 %v.90, i32 %v.18, i32 0, !dbg !9
  %v.92 = call i32 @llvm.umin.i32(i32 %v.88, i32 64), !dbg !9
  %v.93 = icmp ult i32 0, %v.88, !dbg !9
  %v.94 = select i1 %v.93, i32 %v.92, i32 0, !dbg !9
  %v.95 = ptrtoint ptr addrspace(1) %b to i64, !dbg !9
  %v.96 = mul i64 %v.23, %b_stride0, !dbg !9
  %v.97 = add i64 %v.95, %v.96, !dbg !9
  %v.98 = and i64 %v.97, 144115188075855871, !dbg !9
  %v.99 = or i64 %v.98, -9223372036854775808, !dbg !9
  %v.100 = bitcast i64 %v.99 to <2 x i32>, !dbg !9
  %v.101 = mul i32 %v.14, 80, !dbg !9
  %v.102 = add i32 %v.30, %v.101, !dbg !9
  %v.103 = add i32 %v.102, 2816, !dbg !9
  %v.104 = shl i32 %v.94, 16, !dbg !9
  %v.105 = shl i32 %v.91, 16, !dbg !9
  %v.106 = trunc i64 %b_stride0 to i32, !dbg !9
  %v.107 = extractelement <2 x i32> %v.100, i32 0, !dbg !9
  %v.108 = extractelement <2 x i32> %v.100, i32 1, !dbg !9
  %v.109 = insertelement <4 x i32> poison, i32 1, i32 0, !dbg !9
  %v.110 = insertelement <4 x i32> %v.109, i32 %v.103, i32 1, !dbg !9
  %v.111 = insertelement <4 x i32> %v.110, i32 %v.107, i32 2, !dbg !9
  %v.112 = insertelement <4 x i32> %v.111, i32 %v.108, i32 3, !dbg !9
  %v.113 = insertelement <8 x i32> poison, i32 114294784, i32 0, !dbg !9
  %v.114 = insertelement <8 x i32> %v.113, i32 %v.104, i32 1, !dbg !9
  %v.115 = insertelement <8 x i32> %v.114, i32 %v.105, i32 2, !dbg !9
  %v.116 = insertelement <8 x i32> %v.115, i32 4194304, i32 3, !dbg !9
  %v.117 = insertelement <8 x i32> %v.116, i32 8, i32 4, !dbg !9
  %v.118 = insertelement <8 x i32> %v.117, i32 %v.106, i32 5, !dbg !9
  %v.119 = insertelement <8 x i32> %v.118, i32 0, i32 6, !dbg !9
  %v.120 = insertelement <8 x i32> %v.119, i32 0, i32 7, !dbg !9
  call void @llvm.amdgcn.tensor.load.to.lds.d2(<4 x i32> %v.112, <8 x i32> %v.120, i32 0), !dbg !9
  %v.121 = ashr i32 %a_size1, 1, !dbg !10
  %v.122 = icmp ult i32 0, %a_size1, !dbg !10
  %v.123 = and i1 %v.50, %v.122, !dbg !10
  %v.124 = select i1 %v.123, i32 %v.57, i32 0, !dbg !10
  %v.125 = call i32 @llvm.umin.i32(i32 %v.121, i32 64), !dbg !10
  %v.126 = icmp ult i32 0, %v.121, !dbg !10
  %v.127 = select i1 %v.126, i32 %v.125, i32 0, !dbg !10
  %v.128 = ptrtoint ptr addrspace(1) %a to i64, !dbg !10
  %v.129 = mul i64 %v.62, %a_stride0, !dbg !10
  %v.130 = add i64 %v.128, %v.129, !dbg !10
  %v.131 = and i64 %v.130, 144115188075855871, !dbg !10
  %v.132 = or i64 %v.131, -9223372036854775808, !dbg !10
  %v.133 = bitcast i64 %v.132 to <2 x i32>, !dbg !10
  %v.134 = mul i32 %v.53, 80, !dbg !10
  %v.135 = add i32 %v.30, %v.134, !dbg !10
  %v.136 = shl i32 %v.127, 16, !dbg !10
  %v.137 = shl i32 %v.124, 16, !dbg !10
  %v.138 = trunc i64 %a_stride0 to i32, !dbg !10
  %v.139 = extractelement <2 x i32> %v.133, i32 0, !dbg !10
  %v.140 = extractelement <2 x i32> %v.133, i32 1, !dbg !10
  %v.141 = insertelement <4 x i32> poison, i32 1, i32 0, !dbg !10
  %v.142 = insertelement <4 x i32> %v.141, i32 %v.135, i32 1, !dbg !10
  %v.143 = insertelement <4 x i32> %v.142, i32 %v.139, i32 2, !dbg !10
  %v.144 = insertelement <4 x i32> %v.143, i32 %v.140, i32 3, !dbg !10
  %v.145 = insertelement <8 x i32> poison, i32 114294784, i32 0, !dbg !10
  %v.146 = insertelement <8 x i32> %v.145, i32 %v.136, i32 1, !dbg !10
  %v.147 = insertelement <8 x i32> %v.146, i32 %v.137, i32 2, !dbg !10
  %v.148 = insertelement <8 x i32> %v.147, i32 4194304, i32 3, !dbg !10
  %v.149 = insertelement <8 x i32> %v.148, i32 16, i32 4, !dbg !10
  %v.150 = insertelement <8 x i32> %v.149, i32 %v.138, i32 5, !dbg !10
  %v.151 = insertelement <8 x i32> %v.150, i32 0, i32 6, !dbg !10
  %v.152 = insertelement <8 x i32> %v.151, i32 0, i32 7, !dbg !10
  call void @llvm.amdgcn.tensor.load.to.lds.d2(<4 x i32> %v.144, <8 x i32> %v.152, i32 0), !dbg !10
  call void @llvm.amdgcn.s.wait.tensorcnt(i16 0), !dbg !10
  call void @llvm.amdgcn.s.wait.dscnt(i16 0), !dbg !10
  fence syncscope("workgroup") release, !mmra !11, !dbg !10
  call void @llvm.amdgcn.s.barrier(), !dbg !10
  fence syncscope("workgroup") acquire, !mmra !11, !dbg !10
  %v.153 = and i32 %v.1, 15, !dbg !10
  %v.154 = shl i32 %v.153, 3, !dbg !9
  %v.155 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.154, !dbg !9
  %v.156 = getelementptr i8, ptr addrspace(3) %v.155, i32 4096, !dbg !9
  %v.157 = load <2 x i32>, ptr addrspace(3) %v.156, align 8, !dbg !9
  %v.158 = and i32 %v.1, 31, !dbg !10
  %v.159 = shl i32 %v.158, 3, !dbg !10
  %v.160 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.159, !dbg !10
  %v.161 = getelementptr i8, ptr addrspace(3) %v.160, i32 2560, !dbg !10
  %v.162 = load <2 x i32>, ptr addrspace(3) %v.161, align 8, !dbg !10
  %v.163 = mul i32 %v.153, 80, !dbg !10
  %v.164 = lshr i32 %v.1, 4, !dbg !10
  %v.165 = and i32 %v.164, 1, !dbg !10
  %v.166 = shl i32 %v.165, 4, !dbg !10
  %v.167 = add i32 %v.163, %v.166, !dbg !10
  %v.168 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.167, !dbg !9
  %v.169 = getelementptr i8, ptr addrspace(3) %v.168, i32 2848, !dbg !9
  %v.170 = load <4 x i32>, ptr addrspace(3) %v.169, align 16, !dbg !9
  %v.171 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.167, !dbg !9
  %v.172 = getelementptr i8, ptr addrspace(3) %v.171, i32 2816, !dbg !9
  %v.173 = load <4 x i32>, ptr addrspace(3) %v.172, align 16, !dbg !9
  %v.174 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.167, !dbg !10
  %v.175 = getelementptr i8, ptr addrspace(3) %v.174, i32 1312, !dbg !10
  %v.176 = load <4 x i32>, ptr addrspace(3) %v.175, align 16, !dbg !10
  %v.177 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.167, !dbg !10
  %v.178 = getelementptr i8, ptr addrspace(3) %v.177, i32 1280, !dbg !10
  %v.179 = load <4 x i32>, ptr addrspace(3) %v.178, align 16, !dbg !10
  %v.180 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.167, !dbg !10
  %v.181 = getelementptr i8, ptr addrspace(3) %v.180, i32 32, !dbg !10
  %v.182 = load <4 x i32>, ptr addrspace(3) %v.181, align 16, !dbg !10
  %v.183 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.167, !dbg !10
  %v.184 = load <4 x i32>, ptr addrspace(3) %v.183, align 16, !dbg !10
  call void @llvm.amdgcn.sched.barrier(i32 0)
  %v.185 = shufflevector <4 x i32> %v.184, <4 x i32> %v.182, <8 x i32> <i32 0, i32 1, i32 2, i32 3, i32 4, i32 5, i32 6, i32 7>, !dbg !8
  %v.186 = shufflevector <4 x i32> %v.179, <4 x i32> %v.176, <8 x i32> <i32 0, i32 1, i32 2, i32 3, i32 4, i32 5, i32 6, i32 7>, !dbg !8
  %v.187 = shufflevector <8 x i32> %v.185, <8 x i32> %v.186, <16 x i32> <i32 0, i32 1, i32 2, i32 3, i32 4, i32 5, i32 6, i32 7, i32 8, i32 9, i32 10, i32 11, i32 12, i32 13, i32 14, i32 15>, !dbg !8
  %v.188 = shufflevector <4 x i32> %v.173, <4 x i32> %v.170, <8 x i32> <i32 0, i32 1, i32 2, i32 3, i32 4, i32 5, i32 6, i32 7>, !dbg !8
  %v.189 = bitcast <2 x i32> %v.162 to i64, !dbg !8
  %v.190 = call i64 asm "", "=v,0"(i64 %v.189) nounwind memory(none), !dbg !8
  %v.191 = bitcast <2 x i32> %v.157 to i64, !dbg !8
  %v.192 = call i64 asm "", "=v,0"(i64 %v.191) nounwind memory(none), !dbg !8
  %v.193 = call <16 x float> @llvm.amdgcn.wmma.scale16.f32.32x16x128.f4.v16f32.v16i32.v8i32(<16 x i32> %v.187, <8 x i32> %v.188, i16 0, <16 x float> zeroinitializer, i32 0, i32 2, i64 %v.190, i32 0, i32 2, i64 %v.192, i1 false, i1 false), !dbg !8
  call void @llvm.amdgcn.sched.barrier(i32 0)
  %v.194 = shufflevector <16 x float> %v.193, <16 x float> poison, <2 x i32> <i32 0, i32 1>, !dbg !8
  %v.195 = insertelement <2 x float> poison, float %v.9, i32 0, !dbg !8
  %v.196 = insertelement <2 x float> %v.195, float %v.9, i32 1, !dbg !8
  %v.197 = call float @llvm.arithmetic.fence.f32(float 0x0000000000000000), !dbg !8
  %v.198 = insertelement <2 x float> poison, float %v.197, i32 0, !dbg !8
  %v.199 = insertelement <2 x float> %v.198, float %v.197, i32 1, !dbg !8
  %v.200 = call <2 x float> @llvm.fma.v2f32(<2 x float> %v.194, <2 x float> %v.196, <2 x float> %v.199), !dbg !8
  %v.201 = shufflevector <16 x float> %v.193, <16 x float> poison, <2 x i32> <i32 2, i32 3>, !dbg !8
  %v.202 = call <2 x float> @llvm.fma.v2f32(<2 x float> %v.201, <2 x float> %v.196, <2 x float> %v.199), !dbg !8
  %v.203 = shufflevector <16 x float> %v.193, <16 x float> poison, <2 x i32> <i32 4, i32 5>, !dbg !8
  %v.204 = call <2 x float> @llvm.fma.v2f32(<2 x float> %v.203, <2 x float> %v.196, <2 x float> %v.199), !dbg !8
  %v.205 = shufflevector <16 x float> %v.193, <16 x float> poison, <2 x i32> <i32 6, i32 7>, !dbg !8
  %v.206 = call <2 x float> @llvm.fma.v2f32(<2 x float> %v.205, <2 x float> %v.196, <2 x float> %v.199), !dbg !8
  %v.207 = shufflevector <16 x float> %v.193, <16 x float> poison, <2 x i32> <i32 8, i32 9>, !dbg !8
  %v.208 = call <2 x float> @llvm.fma.v2f32(<2 x float> %v.207, <2 x float> %v.196, <2 x float> %v.199), !dbg !8
  %v.209 = shufflevector <16 x float> %v.193, <16 x float> poison, <2 x i32> <i32 10, i32 11>, !dbg !8
  %v.210 = call <2 x float> @llvm.fma.v2f32(<2 x float> %v.209, <2 x float> %v.196, <2 x float> %v.199), !dbg !8
  %v.211 = shufflevector <16 x float> %v.193, <16 x float> poison, <2 x i32> <i32 12, i32 13>, !dbg !8
  %v.212 = call <2 x float> @llvm.fma.v2f32(<2 x float> %v.211, <2 x float> %v.196, <2 x float> %v.199), !dbg !8
  %v.213 = shufflevector <16 x float> %v.193, <16 x float> poison, <2 x i32> <i32 14, i32 15>, !dbg !8
  %v.214 = call <2 x float> @llvm.fma.v2f32(<2 x float> %v.213, <2 x float> %v.196, <2 x float> %v.199), !dbg !8
  call void @llvm.amdgcn.sched.barrier(i32 0)
  call void @llvm.amdgcn.s.wait.dscnt(i16 0), !dbg !12
  fence syncscope("workgroup") release, !mmra !11, !dbg !12
  call void @llvm.amdgcn.s.barrier(), !dbg !12
  fence syncscope("workgroup") acquire, !mmra !11, !dbg !12
  %v.215 = and i32 %v.1, 32, !dbg !12
  %v.216 = icmp eq i32 %v.215, 0, !dbg !12
  br i1 %v.216, label %then.217, label %after.217, !dbg !12
then.217:
  %v.218 = shl i32 %v.153, 2, !dbg !12
  %v.219 = shl i32 %v.165, 9, !dbg !12
  %v.220 = add i32 %v.218, %v.219, !dbg !12
  %v.221 = shl i32 %v.165, 6, !dbg !12
  %v.222 = xor i32 %v.220, %v.221, !dbg !12
  %v.223 = extractelement <2 x float> %v.200, i32 0, !dbg !12
  %v.224 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.222, !dbg !12
  %v.225 = bitcast float %v.223 to i32, !dbg !12
  store i32 %v.225, ptr addrspace(3) %v.224, align 4, !dbg !12
  %v.226 = extractelement <2 x float> %v.200, i32 1, !dbg !12
  %v.227 = xor i32 %v.222, 64, !dbg !12
  %v.228 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.227, !dbg !12
  %v.229 = bitcast float %v.226 to i32, !dbg !12
  store i32 %v.229, ptr addrspace(3) %v.228, align 4, !dbg !12
  %v.230 = extractelement <2 x float> %v.202, i32 0, !dbg !12
  %v.231 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.222, !dbg !12
  %v.232 = getelementptr i8, ptr addrspace(3) %v.231, i32 128, !dbg !12
  %v.233 = bitcast float %v.230 to i32, !dbg !12
  store i32 %v.233, ptr addrspace(3) %v.232, align 4, !dbg !12
  %v.234 = extractelement <2 x float> %v.202, i32 1, !dbg !12
  %v.235 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.227, !dbg !12
  %v.236 = getelementptr i8, ptr addrspace(3) %v.235, i32 128, !dbg !12
  %v.237 = bitcast float %v.234 to i32, !dbg !12
  store i32 %v.237, ptr addrspace(3) %v.236, align 4, !dbg !12
  %v.238 = extractelement <2 x float> %v.204, i32 0, !dbg !12
  %v.239 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.222, !dbg !12
  %v.240 = getelementptr i8, ptr addrspace(3) %v.239, i32 256, !dbg !12
  %v.241 = bitcast float %v.238 to i32, !dbg !12
  store i32 %v.241, ptr addrspace(3) %v.240, align 4, !dbg !12
  %v.242 = extractelement <2 x float> %v.204, i32 1, !dbg !12
  %v.243 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.227, !dbg !12
  %v.244 = getelementptr i8, ptr addrspace(3) %v.243, i32 256, !dbg !12
  %v.245 = bitcast float %v.242 to i32, !dbg !12
  store i32 %v.245, ptr addrspace(3) %v.244, align 4, !dbg !12
  %v.246 = extractelement <2 x float> %v.206, i32 0, !dbg !12
  %v.247 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.222, !dbg !12
  %v.248 = getelementptr i8, ptr addrspace(3) %v.247, i32 384, !dbg !12
  %v.249 = bitcast float %v.246 to i32, !dbg !12
  store i32 %v.249, ptr addrspace(3) %v.248, align 4, !dbg !12
  %v.250 = extractelement <2 x float> %v.206, i32 1, !dbg !12
  %v.251 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.227, !dbg !12
  %v.252 = getelementptr i8, ptr addrspace(3) %v.251, i32 384, !dbg !12
  %v.253 = bitcast float %v.250 to i32, !dbg !12
  store i32 %v.253, ptr addrspace(3) %v.252, align 4, !dbg !12
  %v.254 = extractelement <2 x float> %v.208, i32 0, !dbg !12
  %v.255 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.222, !dbg !12
  %v.256 = getelementptr i8, ptr addrspace(3) %v.255, i32 1024, !dbg !12
  %v.257 = bitcast float %v.254 to i32, !dbg !12
  store i32 %v.257, ptr addrspace(3) %v.256, align 4, !dbg !12
  %v.258 = extractelement <2 x float> %v.208, i32 1, !dbg !12
  %v.259 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.227, !dbg !12
  %v.260 = getelementptr i8, ptr addrspace(3) %v.259, i32 1024, !dbg !12
  %v.261 = bitcast float %v.258 to i32, !dbg !12
  store i32 %v.261, ptr addrspace(3) %v.260, align 4, !dbg !12
  %v.262 = extractelement <2 x float> %v.210, i32 0, !dbg !12
  %v.263 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.222, !dbg !12
  %v.264 = getelementptr i8, ptr addrspace(3) %v.263, i32 1152, !dbg !12
  %v.265 = bitcast float %v.262 to i32, !dbg !12
  store i32 %v.265, ptr addrspace(3) %v.264, align 4, !dbg !12
  %v.266 = extractelement <2 x float> %v.210, i32 1, !dbg !12
  %v.267 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.227, !dbg !12
  %v.268 = getelementptr i8, ptr addrspace(3) %v.267, i32 1152, !dbg !12
  %v.269 = bitcast float %v.266 to i32, !dbg !12
  store i32 %v.269, ptr addrspace(3) %v.268, align 4, !dbg !12
  %v.270 = extractelement <2 x float> %v.212, i32 0, !dbg !12
  %v.271 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.222, !dbg !12
  %v.272 = getelementptr i8, ptr addrspace(3) %v.271, i32 1280, !dbg !12
  %v.273 = bitcast float %v.270 to i32, !dbg !12
  store i32 %v.273, ptr addrspace(3) %v.272, align 4, !dbg !12
  %v.274 = extractelement <2 x float> %v.212, i32 1, !dbg !12
  %v.275 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.227, !dbg !12
  %v.276 = getelementptr i8, ptr addrspace(3) %v.275, i32 1280, !dbg !12
  %v.277 = bitcast float %v.274 to i32, !dbg !12
  store i32 %v.277, ptr addrspace(3) %v.276, align 4, !dbg !12
  %v.278 = extractelement <2 x float> %v.214, i32 0, !dbg !12
  %v.279 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.222, !dbg !12
  %v.280 = getelementptr i8, ptr addrspace(3) %v.279, i32 1408, !dbg !12
  %v.281 = bitcast float %v.278 to i32, !dbg !12
  store i32 %v.281, ptr addrspace(3) %v.280, align 4, !dbg !12
  %v.282 = extractelement <2 x float> %v.214, i32 1, !dbg !12
  %v.283 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.227, !dbg !12
  %v.284 = getelementptr i8, ptr addrspace(3) %v.283, i32 1408, !dbg !12
  %v.285 = bitcast float %v.282 to i32, !dbg !12
  store i32 %v.285, ptr addrspace(3) %v.284, align 4, !dbg !12
  br label %after.217
after.217:
  call void @llvm.amdgcn.s.wait.dscnt(i16 0), !dbg !12
  fence syncscope("workgroup") release, !mmra !11, !dbg !12
  call void @llvm.amdgcn.s.barrier(), !dbg !12
  fence syncscope("workgroup") acquire, !mmra !11, !dbg !12
  %v.286 = and i32 %v.1, 63, !dbg !12
  %v.287 = shl i32 %v.286, 4, !dbg !12
  %v.288 = lshr i32 %v.1, 5, !dbg !12
  %v.289 = and i32 %v.288, 1, !dbg !12
  %v.290 = shl i32 %v.289, 6, !dbg !12
  %v.291 = xor i32 %v.287, %v.290, !dbg !12
  %v.292 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.291, !dbg !12
  %v.293 = load <4 x i32>, ptr addrspace(3) %v.292, align 16, !dbg !12
  %v.294 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.291, !dbg !12
  %v.295 = getelementptr i8, ptr addrspace(3) %v.294, i32 1024, !dbg !12
  %v.296 = load <4 x i32>, ptr addrspace(3) %v.295, align 16, !dbg !12
  %v.297 = icmp ult i32 0, %d_size0, !dbg !12
  %v.298 = icmp ult i32 0, %d_size1, !dbg !12
  %v.299 = and i1 %v.297, %v.298, !dbg !12
  %v.300 = lshr i32 %v.1, 2, !dbg !12
  %v.301 = and i32 %v.300, 15, !dbg !12
  %v.302 = and i32 %v.1, 3, !dbg !12
  %v.303 = shl i32 %v.302, 2, !dbg !12
  %v.304 = trunc i64 %d_stride0 to i32, !dbg !12
  %v.305 = mul i32 %v.301, %v.304, !dbg !12
  %v.306 = shl i32 %v.303, 2, !dbg !12
  %v.307 = add i32 %v.305, %v.306, !dbg !12
  %v.308 = select i1 %v.299, i32 -2147483648, i32 0, !dbg !12
  %v.309 = zext i32 %v.308 to i64, !dbg !12
  %v.310 = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %d, i16 0, i64 %v.309, i32 0), !dbg !12
  call void @llvm.amdgcn.raw.ptr.buffer.store.v4i32(<4 x i32> %v.293, ptr addrspace(8) %v.310, i32 %v.307, i32 0, i32 0), !dbg !12
  %v.311 = shl i32 %v.304, 4, !dbg !12
  call void @llvm.amdgcn.raw.ptr.buffer.store.v4i32(<4 x i32> %v.296, ptr addrspace(8) %v.310, i32 %v.307, i32 %v.311, i32 0), !dbg !12
  ret void
}

declare <16 x float> @llvm.amdgcn.wmma.scale16.f32.32x16x128.f4.v16f32.v16i32.v8i32(<16 x i32>, <8 x i32>, i16 immarg, <16 x float>, i32 immarg, i32 immarg, i64, i32 immarg, i32 immarg, i64, i1 immarg, i1 immarg)
declare <2 x float> @llvm.fma.v2f32(<2 x float>, <2 x float>, <2 x float>)
declare float @llvm.arithmetic.fence.f32(float)
declare i32 @llvm.amdgcn.readfirstlane.i32(i32)
declare i32 @llvm.amdgcn.workitem.id.x()
declare i32 @llvm.umin.i32(i32, i32)
declare ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1), i16, i64, i32)
declare void @llvm.amdgcn.raw.ptr.buffer.store.v4i32(<4 x i32>, ptr addrspace(8), i32, i32, i32)
declare void @llvm.amdgcn.s.barrier()
declare void @llvm.amdgcn.s.wait.dscnt(i16)
declare void @llvm.amdgcn.s.wait.tensorcnt(i16)
declare void @llvm.amdgcn.sched.barrier(i32)
declare void @llvm.amdgcn.tensor.load.to.lds.d2(<4 x i32>, <8 x i32>, i32)

attributes #0 = { nounwind "amdgpu-flat-work-group-size"="64,64" "uniform-work-group-size"="true" "amdgpu-no-completion-action" "amdgpu-no-default-queue" "amdgpu-no-dispatch-id" "amdgpu-no-dispatch-ptr" "amdgpu-no-flat-scratch-init" "amdgpu-no-heap-ptr" "amdgpu-no-hostcall-ptr" "amdgpu-no-implicitarg-ptr" "amdgpu-no-lds-kernel-id" "amdgpu-no-multigrid-sync-arg" "amdgpu-no-queue-ptr" "amdgpu-no-workitem-id-y" "amdgpu-no-workitem-id-z" }

!llvm.dbg.cu = !{!1}
!llvm.module.flags = !{!5, !6}
!0 = !DIFile(filename: "sources.py", directory: "")
!1 = distinct !DICompileUnit(language: DW_LANG_C, file: !0, emissionKind: NoDebug)
!2 = !{}
!3 = !DISubroutineType(types: !2)
!4 = distinct !DISubprogram(name: "atom", file: !0, type: !3, spFlags: DISPFlagDefinition, unit: !1)
!5 = !{i32 2, !"Debug Info Version", i32 3}
!6 = !{i32 1, !"amdhsa_code_object_version", i32 500}
!7 = !DILocation(line: 7, column: 1, scope: !4)
!8 = !DILocation(line: 10, column: 25, scope: !4)
!9 = !DILocation(line: 9, column: 9, scope: !4)
!10 = !DILocation(line: 8, column: 9, scope: !4)
!11 = !{!"amdgpu-synchronize-as", !"local"}
!12 = !DILocation(line: 10, column: 5, scope: !4)
