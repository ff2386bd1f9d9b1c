; atom for gfx1250
target triple = "amdgcn-amd-amdhsa"

@__lds = internal addrspace(3) global [4736 x i8] undef, align 16

define protected amdgpu_kernel void @atom(ptr addrspace(1) %a, i32 %a_size0, i32 %a_size1, i64 %a_stride0, i64 %a_stride1, ptr addrspace(1) %a_scales, i64 %a_scales_stride0, i64 %a_scales_stride1, ptr addrspace(1) %b, i32 %b_size0, i32 %b_size1, i64 %b_stride0, i64 %b_stride1, ptr addrspace(1) %b_scales, i64 %b_scales_stride0, i64 %b_scales_stride1, ptr addrspace(1) %d, i32 %d_size0, i32 %d_size1, i64 %d_stride0, i64 %d_stride1) #0 !dbg !4 {
entry.0:
  %v.1 = call i32 @llvm.amdgcn.workitem.id.x()
  %v.2 = call i32 @llvm.amdgcn.readfirstlane.i32(i32 %v.1)
  %v.3 = add i32 %a_size1, -1, !dbg !7
  %v.4 = ashr i32 %v.3, 5, !dbg !7
  %v.5 = add i32 %v.4, 1, !dbg !7
  %v.6 = add i32 %b_size1, -1, !dbg !7
  %v.7 = ashr i32 %v.6, 5, !dbg !7
  %v.8 = add i32 %v.7, 1, !dbg !7
  %v.9 = icmp ult i32 0, %a_size0, !dbg !8
  %v.10 = icmp ult i32 0, %v.5, !dbg !8
  %v.11 = and i1 %v.9, %v.10, !dbg !8
  %v.12 = lshr i32 %v.2, 5, !dbg !8
  %v.13 = shl i32 %v.12, 4, !dbg !8
  %v.14 = sub i32 %a_size0, %v.13, !dbg !8
  %v.15 = call i32 @llvm.umin.i32(i32 %v.14, i32 16), !dbg !8
  %v.16 = icmp ult i32 %v.13, %a_size0, !dbg !8
  %v.17 = select i1 %v.16, i32 %v.15, i32 0, !dbg !8
  %v.18 = select i1 %v.11, i32 %v.17, i32 0, !dbg !8
  %v.19 = call i32 @llvm.umin.i32(i32 %v.5, i32 4), !dbg !8
  %v.20 = select i1 %v.10, i32 %v.19, i32 0, !dbg !8
  %v.21 = ptrtoint ptr addrspace(1) %a_scales to i64, !dbg !8
  %v.22 = sext i32 %v.13 to i64, !dbg !8
  %v.23 = mul i64 %v.22, %a_scales_stride0, !dbg !8
  %v.24 = add i64 %v.21, %v.23, !dbg !8
  %v.25 = and i64 %v.24, 144115188075855871, !dbg !8
  %v.26 = or i64 %v.25, -9223372036854775808, !dbg !8
  %v.27 = bitcast i64 %v.26 to <2 x i32>, !dbg !8
  %v.28 = shl i32 %v.13, 2, !dbg !8
  %v.29 = ptrtoint ptr addrspace(3) @__lds to i32, !dbg !8
  %v.30 = add i32 %v.29, %v.28, !dbg !8
  %v.31 = add i32 %v.30, 2304, !dbg !8
  %v.32 = shl i32 %v.20, 16, !dbg !8
  %v.33 = shl i32 %v.18, 16, !dbg !8
  %v.34 = trunc i64 %a_scales_stride0 to i32, !dbg !8
  %v.35 = extractelement <2 x i32> %v.27, i32 0, !dbg !8
  %v.36 = extractelement <2 x i32> %v.27, i32 1, !dbg !8
  %v.37 = insertelement <4 x i32> poison, i32 1, i32 0, !dbg !8
  %v.38 = insertelement <4 x i32> %v.37, i32 %v.31, i32 1, !dbg !8
  %v.39 = insertelement <4 x i32> %v.38, i32 %v.35, i32 2, !dbg !8
  %v.40 = insertelement <4 x i32> %v.39, i32 %v.36, i32 3, !dbg !8
  %v.41 = insertelement <8 x i32> poison, i32 0, i32 0, !dbg !8
  %v.42 = insertelement <8 x i32> %v.41, i32 %v.32, i32 1, !dbg !8
  %v.43 = insertelement <8 x i32> %v.42, i32 %v.33, i32 2, !dbg !8
  %v.44 = insertelement <8 x i32> %v.43, i32 262144, i32 3, !dbg !8
  %v.45 = insertelement <8 x i32> %v.44, i32 16, i32 4, !dbg !8
  %v.46 = insertelement <8 x i32> %v.45, i32 %v.34, i32 5, !dbg !8
  %v.47 = insertelement <8 x i32> %v.46, i32 0, i32 6, !dbg !8
  %v.48 = insertelement <8 x i32> %v.47, i32 0, i32 7, !dbg !8
  call void @llvm.amdgcn.tensor.load.to.lds.d2(<4 x i32> %v.40, <8 x i32> %v.48, i32 0), !dbg !8
  %v.49 = icmp ult i32 0, %b_size0, !dbg !9
  %v.50 = icmp ult i32 0, %v.8, !dbg !9
  %v.51 = and i1 %v.49, %v.50, !dbg !9
  %v.52 = sub i32 %b_size0, %v.13, !dbg !9
  %v.53 = call i32 @llvm.umin.i32(i32 %v.52, i32 16), !dbg !9
  %v.54 = icmp ult i32 %v.13, %b_size0, !dbg !9
  %v.55 = select i1 %v.54, i32 %v.53, i32 0, !dbg !9
  %v.56 = select i1 %v.51, i32 %v.55, i32 0, !dbg !9
  %v.57 = call i32 @llvm.umin.i32(i32 %v.8, i32 4), !dbg !9
  %v.58 = select i1 %v.50, i32 %v.57, i32 0, !dbg !9
  %v.59 = ptrtoint ptr addrspace(1) %b_scales to i64, !dbg !9
  %v.60 = mul i64 %v.22, %b_scales_stride0, !dbg !9
  %v.61 = add i64 %v.59, %v.60, !dbg !9
  %v.62 = and i64 %v.61, 144115188075855871, !dbg !9
  %v.63 = or i64 %v.62, -9223372036854775808, !dbg !9
  %v.64 = bitcast i64 %v.63 to <2 x i32>, !dbg !9
  %v.65 = add i32 %v.30, 4672, !dbg !9
  %v.66 = shl i32 %v.58, 16, !dbg !9
  %v.67 = shl i32 %v.56, 16, !dbg !9
  %v.68 = trunc i64 %b_scales_stride0 to i32, !dbg !9
  %v.69 = extractelement <2 x i32> %v.64, i32 0, !dbg !9
  %v.70 = extractelement <2 x i32> %v.64, i32 1, !dbg !9
  %v.71 = insertelement <4 x i32> poison, i32 1, i32 0, !dbg !9
  %v.72 = insertelement <4 x i32> %v.71, i32 %v.65, i32 1, !dbg !9
  %v.73 = insertelement <4 x i32> %v.72, i32 %v.69, i32 2, !dbg !9
  %v.74 = insertelement <4 x i32> %v.73, i32 %v.70, i32 3, !dbg !9
  %v.75 = insertelement <8 x i32> poison, i32 0, i32 0, !dbg !9
  %v.76 = insertelement <8 x i32> %v.75, i32 %v.66, i32 1, !dbg !9
  %v.77 = insertelement <8 x i32> %v.76, i32 %v.67, i32 2, !dbg !9
  %v.78 = insertelement <8 x i32> %v.77, i32 262144, i32 3, !dbg !9
  %v.79 = insertelement <8 x i32> %v.78, i32 16, i32 4, !dbg !9
  %v.80 = insertelement <8 x i32> %v.79, i32 %v.68, i32 5, !dbg !9
  %v.81 = insertelement <8 x i32> %v.80, i32 0, i32 6, !dbg !9
  %v.82 = insertelement <8 x i32> %v.81, i32 0, i32 7, !dbg !9
  call void @llvm.amdgcn.tensor.load.to.lds.d2(<4 x i32> %v.74, <8 x i32> %v.82, i32 0), !dbg !9
  %v.83 = icmp ult i32 0, %a_size1, !dbg !8
  %v.84 = and i1 %v.9, %v.83, !dbg !8
  %v.85 = select i1 %v.84, i32 %v.17, i32 0, !dbg !8
  %v.86 = call i32 @llvm.umin.i32(i32 %a_size1, i32 128), !dbg !8
  %v.87 = select i1 %v.83, i32 %v.86, i32 0, !dbg !8
  %v.88 = ptrtoint ptr addrspace(1) %a to i64, !dbg !8
  %v.89 = mul i64 %v.22, %a_stride0, !dbg !8
  %v.90 = add i64 %v.88, %v.89, !dbg !8
  %v.91 = and i64 %v.90, 144115188075855871, !dbg !8
  %v.92 = or i64 %v.91, -9223372036854775808, !dbg !8
  %v.93 = bitcast i64 %v.92 to <2 x i32>, !dbg !8
  %v.94 = mul i32 %v.13, 144, !dbg !8
  %v.95 = add i32 %v.29, %v.94, !dbg !8
  %v.96 = shl i32 %v.87, 16, !dbg !8
  %v.97 = shl i32 %v.85, 16, !dbg !8
  %v.98 = trunc i64 %a_stride0 to i32, !dbg !8
  %v.99 = extractelement <2 x i32> %v.93, i32 0, !dbg !8
  %v.100 = extractelement <2 x i32> %v.93, i32 1, !dbg !8
  %v.101 = insertelement <4 x i32> poison, i32 1, i32 0, !dbg !8
  %v.102 = insertelement <4 x i32> %v.101, i32 %v.95, i32 1, !dbg !8
  %v.103 = insertelement <4 x i32> %v.102, i32 %v.99, i32 2, !dbg !8
  %v.104 = insertelement <4 x i32> %v.103, i32 %v.100, i32 3, !dbg !8
  %v.105 = insertelement <8 x i32> poison, i32 118489088, i32 0, !dbg !8
  %v.106 = insertelement <8 x i32> %v.105, i32 %v.96, i32 1, !dbg !8
  %v.107 = insertelement <8 x i32> %v.106, i32 %v.97, i32 2, !dbg !8
  %v.108 = insertelement <8 x i32> %v.107, i32 8388608, i32 3, !dbg !8
  %v.109 = insertelement <8 x i32> %v.108, i32 16, i32 4, !dbg !8
  %v.110 = insertelement <8 x i32> %v.109, i32 %v.98, i32 5, !dbg !8
  %v.111 = insertelement <8 x i32> %v.110, i32 0, i32 6, !dbg !8
  %v.112 = insertelement <8 x i32> %v.111, i32 0, i32 7, !dbg !8
  call void @llvm.amdgcn.tensor.load.to.lds.d2(<4 x i32> %v.104, <8 x i32> %v.112, i32 0), !dbg !8
  %v.113 = icmp ult i32 0, %b_size1, !dbg !9
  %v.114 = and i1 %v.49, %v.113, !dbg !9
  %v.115 = select i1 %v.114, i32 %v.55, i32 0, !dbg !9
  %v.116 = call i32 @llvm.umin.i32(i32 %b_size1, i32 128), !dbg !9
  %v.117 = select i1 %v.113, i32 %v.116, i32 0, !dbg !9
  %v.118 = ptrtoint ptr addrspace(1) %b to i64, !dbg !9
  %v.119 = mul i64 %v.22, %b_stride0, !dbg !9
  %v.120 = add i64 %v.118, %v.119, !dbg !9
  %v.121 = and i64 %v.120, 144115188075855871, !dbg !9
  %v.122 = or i64 %v.121, -9223372036854775808, !dbg !9
  %v.123 = bitcast i64 %v.122 to <2 x i32>, !dbg !9
  %v.124 = add i32 %v.95, 2368, !dbg !9
  %v.125 = shl i32 %v.117, 16, !dbg !9
  %v.126 = shl i32 %v.115, 16, !dbg !9
  %v.127 = trunc i64 %b_stride0 to i32, !dbg !9
  %v.128 = extractelement <2 x i32> %v.123, i32 0, !dbg !9
  %v.129 = extractelement <2 x i32> %v.123, i32 1, !dbg !9
  %v.130 = insertelement <4 x i32> poison, i32 1, i32 0, !dbg !9
  %v.131 = insertelement <4 x i32> %v.130, i32 %v.124, i32 1, !dbg !9
  %v.132 = insertelement <4 x i32> %v.131, i32 %v.128, i32 2, !dbg !9
  %v.133 = insertelement <4 x i32> %v.132, i32 %v.129, i32 3, !dbg !9
  %v.134 = insertelement <8 x i32> poison, i32 118489088, i32 0, !dbg !9
  %v.135 = insertelement <8 x i32> %v.134, i32 %v.125, i32 1, !dbg !9
  %v.136 = insertelement <8 x i32> %v.135, i32 %v.126, i32 2, !dbg !9
  %v.137 = insertelement <8 x i32> %v.136, i32 8388608, i32 3, !dbg !9
  %v.138 = insertelement <8 x i32> %v.137, i32 16, i32 4, !dbg !9
  %v.139 = insertelement <8 x i32> %v.138, i32 %v.127, i32 5, !dbg !9
  %v.140 = insertelement <8 x i32> %v.139, i32 0, i32 6, !dbg !9
  %v.141 = insertelement <8 x i32> %v.140, i32 0, i32 7, !dbg !9
  call void @llvm.amdgcn.tensor.load.to.lds.d2(<4 x i32> %v.133, <8 x i32> %v.141, i32 0), !dbg !9
  call void @llvm.amdgcn.s.wait.tensorcnt(i16 0), !dbg !8
  call void @llvm.amdgcn.s.wait.dscnt(i16 0), !dbg !8
  fence syncscope("workgroup") release, !mmra !10, !dbg !8
  call void @llvm.amdgcn.s.barrier(), !dbg !8
  fence syncscope("workgroup") acquire, !mmra !10, !dbg !8
  %v.142 = and i32 %v.1, 15, !dbg !8
  %v.143 = shl i32 %v.142, 2, !dbg !8
  %v.144 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.143, !dbg !9
  %v.145 = getelementptr i8, ptr addrspace(3) %v.144, i32 4672, !dbg !9
  %v.146 = load i32, ptr addrspace(3) %v.145, align 4, !dbg !9
  %v.147 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.143, !dbg !8
  %v.148 = getelementptr i8, ptr addrspace(3) %v.147, i32 2304, !dbg !8
  %v.149 = load i32, ptr addrspace(3) %v.148, align 4, !dbg !8
  %v.150 = mul i32 %v.142, 144, !dbg !8
  %v.151 = lshr i32 %v.1, 4, !dbg !8
  %v.152 = and i32 %v.151, 1, !dbg !8
  %v.153 = shl i32 %v.152, 4, !dbg !8
  %v.154 = add i32 %v.150, %v.153, !dbg !8
  %v.155 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.154, !dbg !9
  %v.156 = getelementptr i8, ptr addrspace(3) %v.155, i32 2464, !dbg !9
  %v.157 = load <4 x i32>, ptr addrspace(3) %v.156, align 16, !dbg !9
  %v.158 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.154, !dbg !9
  %v.159 = getelementptr i8, ptr addrspace(3) %v.158, i32 2432, !dbg !9
  %v.160 = load <4 x i32>, ptr addrspace(3) %v.159, align 16, !dbg !9
  %v.161 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.154, !dbg !9
  %v.162 = getelementptr i8, ptr addrspace(3) %v.161, i32 2400, !dbg !9
  %v.163 = load <4 x i32>, ptr addrspace(3) %v.162, align 16, !dbg !9
  %v.164 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.154, !dbg !9
  %v.165 = getelementptr i8, ptr addrspace(3) %v.164, i32 2368, !dbg !9
  %v.166 = load <4 x i32>, ptr addrspace(3) %v.165, align 16, !dbg !9
  %v.167 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.154, !dbg !8
  %v.168 = getelementptr i8, ptr addrspace(3) %v.167, i32 96, !dbg !8
  %v.169 = load <4 x i32>, ptr addrspace(3) %v.168, align 16, !dbg !8
  %v.170 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.154, !dbg !8
  %v.171 = getelementptr i8, ptr addrspace(3) %v.170, i32 64, !dbg !8
  %v.172 = load <4 x i32>, ptr addrspace(3) %v.171, align 16, !dbg !8
  %v.173 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.154, !dbg !8
  %v.174 = getelementptr i8, ptr addrspace(3) %v.173, i32 32, !dbg !8
  %v.175 = load <4 x i32>, ptr addrspace(3) %v.174, align 16, !dbg !8
  %v.176 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.154, !dbg !8
  %v.177 = load <4 x i32>, ptr addrspace(3) %v.176, align 16, !dbg !8
  call void @llvm.amdgcn.sched.barrier(i32 0)
  %v.178 = shufflevector <4 x i32> %v.177, <4 x i32> %v.175, <8 x i32> <i32 0, i32 1, i32 2, i32 3, i32 4, i32 5, i32 6, i32 7>, !dbg !11
  %v.179 = shufflevector <4 x i32> %v.172, <4 x i32> %v.169, <8 x i32> <i32 0, i32 1, i32 2, i32 3, i32 4, i32 5, i32 6, i32 7>, !dbg !11
  %v.180 = shufflevector <8 x i32> %v.178, <8 x i32> %v.179, <16 x i32> <i32 0, i32 1, i32 2, i32 3, i32 4, i32 5, i32 6, i32 7, i32 8, i32 9, i32 10, i32 11, i32 12, i32 13, i32 14, i32 15>, !dbg !11
  %v.181 = shufflevector <4 x i32> %v.166, <4 x i32> %v.163, <8 x i32> <i32 0, i32 1, i32 2, i32 3, i32 4, i32 5, i32 6, i32 7>, !dbg !11
  %v.182 = shufflevector <4 x i32> %v.160, <4 x i32> %v.157, <8 x i32> <i32 0, i32 1, i32 2, i32 3, i32 4, i32 5, i32 6, i32 7>, !dbg !11
  %v.183 = shufflevector <8 x i32> %v.181, <8 x i32> %v.182, <16 x i32> <i32 0, i32 1, i32 2, i32 3, i32 4, i32 5, i32 6, i32 7, i32 8, i32 9, i32 10, i32 11, i32 12, i32 13, i32 14, i32 15>, !dbg !11
  %v.184 = call i32 asm "", "=v,0"(i32 %v.149) nounwind memory(none), !dbg !11
  %v.185 = call i32 asm "", "=v,0"(i32 %v.146) nounwind memory(none), !dbg !11
  %v.186 = call <8 x float> @llvm.amdgcn.wmma.scale.f32.16x16x128.f8f6f4.v8f32.v16i32.v16i32(i32 0, <16 x i32> %v.180, i32 1, <16 x i32> %v.183, i16 0, <8 x float> zeroinitializer, i32 0, i32 0, i32 %v.184, i32 0, i32 0, i32 %v.185, i1 false, i1 false), !dbg !11
  call void @llvm.amdgcn.sched.barrier(i32 0)
  call void @llvm.amdgcn.sched.barrier(i32 0)
  call void @llvm.amdgcn.s.wait.dscnt(i16 0), !dbg !12
  fence syncscope("workgroup") release, !mmra !10, !dbg !12
  call void @llvm.amdgcn.s.barrier(), !dbg !12
  fence syncscope("workgroup") acquire, !mmra !10, !dbg !12
  %v.187 = shl i32 %v.152, 9, !dbg !12
  %v.188 = add i32 %v.143, %v.187, !dbg !12
  %v.189 = shl i32 %v.152, 6, !dbg !12
  %v.190 = xor i32 %v.188, %v.189, !dbg !12
  %v.191 = extractelement <8 x float> %v.186, i32 0, !dbg !12
  %v.192 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.190, !dbg !12
  %v.193 = bitcast float %v.191 to i32, !dbg !12
  store i32 %v.193, ptr addrspace(3) %v.192, align 4, !dbg !12
  %v.194 = extractelement <8 x float> %v.186, i32 1, !dbg !12
  %v.195 = xor i32 %v.190, 64, !dbg !12
  %v.196 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.195, !dbg !12
  %v.197 = bitcast float %v.194 to i32, !dbg !12
  store i32 %v.197, ptr addrspace(3) %v.196, align 4, !dbg !12
  %v.198 = extractelement <8 x float> %v.186, i32 2, !dbg !12
  %v.199 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.190, !dbg !12
  %v.200 = getelementptr i8, ptr addrspace(3) %v.199, i32 128, !dbg !12
  %v.201 = bitcast float %v.198 to i32, !dbg !12
  store i32 %v.201, ptr addrspace(3) %v.200, align 4, !dbg !12
  %v.202 = extractelement <8 x float> %v.186, i32 3, !dbg !12
  %v.203 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.195, !dbg !12
  %v.204 = getelementptr i8, ptr addrspace(3) %v.203, i32 128, !dbg !12
  %v.205 = bitcast float %v.202 to i32, !dbg !12
  store i32 %v.205, ptr addrspace(3) %v.204, align 4, !dbg !12
  %v.206 = extractelement <8 x float> %v.186, i32 4, !dbg !12
  %v.207 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.190, !dbg !12
  %v.208 = getelementptr i8, ptr addrspace(3) %v.207, i32 256, !dbg !12
  %v.209 = bitcast float %v.206 to i32, !dbg !12
  store i32 %v.209, ptr addrspace(3) %v.208, align 4, !dbg !12
  %v.210 = extractelement <8 x float> %v.186, i32 5, !dbg !12
  %v.211 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.195, !dbg !12
  %v.212 = getelementptr i8, ptr addrspace(3) %v.211, i32 256, !dbg !12
  %v.213 = bitcast float %v.210 to i32, !dbg !12
  store i32 %v.213, ptr addrspace(3) %v.212, align 4, !dbg !12
  %v.214 = extractelement <8 x float> %v.186, i32 6, !dbg !12
  %v.215 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.190, !dbg !12
  %v.216 = getelementptr i8, ptr addrspace(3) %v.215, i32 384, !dbg !12
  %v.217 = bitcast float %v.214 to i32, !dbg !12
  store i32 %v.217, ptr addrspace(3) %v.216, align 4, !dbg !12
  %v.218 = extractelement <8 x float> %v.186, i32 7, !dbg !12
  %v.219 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.195, !dbg !12
  %v.220 = getelementptr i8, ptr addrspace(3) %v.219, i32 384, !dbg !12
  %v.221 = bitcast float %v.218 to i32, !dbg !12
  store i32 %v.221, ptr addrspace(3) %v.220, align 4, !dbg !12
  call void @llvm.amdgcn.s.wait.dscnt(i16 0), !dbg !12
  fence syncscope("workgroup") release, !mmra !10, !dbg !12
  call void @llvm.amdgcn.s.barrier(), !dbg !12
  fence syncscope("workgroup") acquire, !mmra !10, !dbg !12
  %v.222 = and i32 %v.1, 31, !dbg !12
  %v.223 = shl i32 %v.222, 4, !dbg !12
  %v.224 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.223, !dbg !12
  %v.225 = load <4 x i32>, ptr addrspace(3) %v.224, align 16, !dbg !12
  %v.226 = xor i32 %v.223, 64, !dbg !12
  %v.227 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.226, !dbg !12
  %v.228 = getelementptr i8, ptr addrspace(3) %v.227, i32 512, !dbg !12
  %v.229 = load <4 x i32>, ptr addrspace(3) %v.228, align 16, !dbg !12
  %v.230 = icmp ult i32 0, %d_size0, !dbg !12
  %v.231 = icmp ult i32 0, %d_size1, !dbg !12
  %v.232 = and i1 %v.230, %v.231, !dbg !12
  %v.233 = lshr i32 %v.1, 2, !dbg !12
  %v.234 = and i32 %v.233, 7, !dbg !12
  %v.235 = and i32 %v.1, 3, !dbg !12
  %v.236 = shl i32 %v.235, 2, !dbg !12
  %v.237 = trunc i64 %d_stride0 to i32, !dbg !12
  %v.238 = mul i32 %v.234, %v.237, !dbg !12
  %v.239 = shl i32 %v.236, 2, !dbg !12
  %v.240 = add i32 %v.238, %v.239, !dbg !12
  %v.241 = select i1 %v.232, i32 -2147483648, i32 0, !dbg !12
  %v.242 = zext i32 %v.241 to i64, !dbg !12
  %v.243 = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %d, i16 0, i64 %v.242, i32 0), !dbg !12
  call void @llvm.amdgcn.raw.ptr.buffer.store.v4i32(<4 x i32> %v.225, ptr addrspace(8) %v.243, i32 %v.240, i32 0, i32 0), !dbg !12
  %v.244 = shl i32 %v.237, 3, !dbg !12
  call void @llvm.amdgcn.raw.ptr.buffer.store.v4i32(<4 x i32> %v.229, ptr addrspace(8) %v.243, i32 %v.240, i32 %v.244, i32 0), !dbg !12
  ret void
}

declare <8 x float> @llvm.amdgcn.wmma.scale.f32.16x16x128.f8f6f4.v8f32.v16i32.v16i32(i32 immarg, <16 x i32>, i32 immarg, <16 x i32>, i16 immarg, <8 x float>, i32 immarg, i32 immarg, i32, i32 immarg, i32 immarg, i32, i1 immarg, i1 immarg)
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

attributes #0 = { nounwind "amdgpu-flat-work-group-size"="32,32" "uniform-work-group-size"="true" "amdgpu-no-completion-action" "amdgpu-no-default-queue" "amdgpu-no-dispatch-id" "amdgpu-no-dispatch-ptr" "amdgpu-no-flat-scratch-init" "amdgpu-no-heap-ptr" "amdgpu-no-hostcall-ptr" "amdgpu-no-implicitarg-ptr" "amdgpu-no-lds-kernel-id" "amdgpu-no-multigrid-sync-arg" "amdgpu-no-queue-ptr" "amdgpu-no-workitem-id-y" "amdgpu-no-workitem-id-z" }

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
!8 = !DILocation(line: 8, column: 9, scope: !4)
!9 = !DILocation(line: 9, column: 9, scope: !4)
!10 = !{!"amdgpu-synchronize-as", !"local"}
!11 = !DILocation(line: 10, column: 25, scope: !4)
!12 = !DILocation(line: 10, column: 5, scope: !4)
