; gemm for gfx1250
target triple = "amdgcn-amd-amdhsa"

@__lds = internal addrspace(3) global [18944 x i8] undef, align 16

define protected amdgpu_kernel void @gemm(ptr addrspace(1) %a, i32 %a_size0, i32 %a_size1, i64 %a_stride0, i64 %a_stride1, ptr addrspace(1) %a_scales, i64 %a_scales_stride0, i64 %a_scales_stride1, ptr addrspace(1) %b, i32 %b_size0, i32 %b_size1, i64 %b_stride0, i64 %b_stride1, ptr addrspace(1) %b_scales, i64 %b_scales_stride0, i64 %b_scales_stride1, ptr addrspace(1) %c, i32 %c_size0, i32 %c_size1, i64 %c_stride0, i64 %c_stride1) #0 !dbg !4 {
entry.0:
  %v.1 = call i32 @llvm.amdgcn.workitem.id.x()
  %v.2 = call i32 @llvm.amdgcn.readfirstlane.i32(i32 %v.1)
  %v.3 = add i32 %a_size1, -1, !dbg !7
  %v.4 = ashr i32 %v.3, 5, !dbg !7
  %v.5 = add i32 %v.4, 1, !dbg !7
  %v.6 = add i32 %b_size1, -1, !dbg !7
  %v.7 = ashr i32 %v.6, 5, !dbg !7
  %v.8 = add i32 %v.7, 1, !dbg !7
  %v.9 = call i32 @llvm.amdgcn.workgroup.id.x(), !dbg !8
  %v.10 = shl i32 %v.9, 5, !dbg !8
  %v.11 = call i32 @llvm.amdgcn.workgroup.id.y(), !dbg !9
  %v.12 = shl i32 %v.11, 5, !dbg !9
  %v.13 = icmp ult i32 %v.10, %a_size0, !dbg !10
  %v.14 = icmp ult i32 0, %v.5, !dbg !10
  %v.15 = and i1 %v.13, %v.14, !dbg !10
  %v.16 = lshr i32 %v.2, 5, !dbg !10
  %v.17 = shl i32 %v.16, 4, !dbg !10
  %v.18 = add i32 %v.10, %v.17, !dbg !10
  %v.19 = sub i32 %a_size0, %v.18, !dbg !10
  %v.20 = call i32 @llvm.umin.i32(i32 %v.19, i32 16), !dbg !10
  %v.21 = icmp ult i32 %v.18, %a_size0, !dbg !10
  %v.22 = select i1 %v.21, i32 %v.20, i32 0, !dbg !10
  %v.23 = select i1 %v.15, i32 %v.22, i32 0, !dbg !10
  %v.24 = call i32 @llvm.umin.i32(i32 %v.5, i32 4), !dbg !10
  %v.25 = select i1 %v.14, i32 %v.24, i32 0, !dbg !10
  %v.26 = ptrtoint ptr addrspace(1) %a_scales to i64, !dbg !10
  %v.27 = sext i32 %v.18 to i64, !dbg !10
  %v.28 = mul i64 %v.27, %a_scales_stride0, !dbg !10
  %v.29 = add i64 %v.26, %v.28, !dbg !10
  %v.30 = and i64 %v.29, 144115188075855871, !dbg !10
  %v.31 = or i64 %v.30, -9223372036854775808, !dbg !10
  %v.32 = bitcast i64 %v.31 to <2 x i32>, !dbg !10
  %v.33 = shl i32 %v.17, 2, !dbg !10
  %v.34 = ptrtoint ptr addrspace(3) @__lds to i32, !dbg !10
  %v.35 = add i32 %v.34, %v.33, !dbg !10
  %v.36 = add i32 %v.35, 4608, !dbg !10
  %v.37 = shl i32 %v.25, 16, !dbg !10
  %v.38 = shl i32 %v.23, 16, !dbg !10
  %v.39 = trunc i64 %a_scales_stride0 to i32, !dbg !10
  %v.40 = extractelement <2 x i32> %v.32, i32 0, !dbg !10
  %v.41 = extractelement <2 x i32> %v.32, i32 1, !dbg !10
  %v.42 = insertelement <4 x i32> poison, i32 1, i32 0, !dbg !10
  %v.43 = insertelement <4 x i32> %v.42, i32 %v.36, i32 1, !dbg !10
  %v.44 = insertelement <4 x i32> %v.43, i32 %v.40, i32 2, !dbg !10
  %v.45 = insertelement <4 x i32> %v.44, i32 %v.41, i32 3, !dbg !10
  %v.46 = insertelement <8 x i32> poison, i32 0, i32 0, !dbg !10
  %v.47 = insertelement <8 x i32> %v.46, i32 %v.37, i32 1, !dbg !10
  %v.48 = insertelement <8 x i32> %v.47, i32 %v.38, i32 2, !dbg !10
  %v.49 = insertelement <8 x i32> %v.48, i32 262144, i32 3, !dbg !10
  %v.50 = insertelement <8 x i32> %v.49, i32 16, i32 4, !dbg !10
  %v.51 = insertelement <8 x i32> %v.50, i32 %v.39, i32 5, !dbg !10
  %v.52 = insertelement <8 x i32> %v.51, i32 0, i32 6, !dbg !10
  %v.53 = insertelement <8 x i32> %v.52, i32 0, i32 7, !dbg !10
  call void @llvm.amdgcn.tensor.load.to.lds.d2(<4 x i32> %v.45, <8 x i32> %v.53, i32 0), !dbg !10
  %v.54 = icmp ult i32 %v.12, %b_size0, !dbg !11
  %v.55 = icmp ult i32 0, %v.8, !dbg !11
  %v.56 = and i1 %v.54, %v.55, !dbg !11
  %v.57 = add i32 %v.12, %v.17, !dbg !11
  %v.58 = sub i32 %b_size0, %v.57, !dbg !11
  %v.59 = call i32 @llvm.umin.i32(i32 %v.58, i32 16), !dbg !11
  %v.60 = icmp ult i32 %v.57, %b_size0, !dbg !11
  %v.61 = select i1 %v.60, i32 %v.59, i32 0, !dbg !11
  %v.62 = select i1 %v.56, i32 %v.61, i32 0, !dbg !11
  %v.63 = call i32 @llvm.umin.i32(i32 %v.8, i32 4), !dbg !11
  %v.64 = select i1 %v.55, i32 %v.63, i32 0, !dbg !11
  %v.65 = ptrtoint ptr addrspace(1) %b_scales to i64, !dbg !11
  %v.66 = sext i32 %v.57 to i64, !dbg !11
  %v.67 = mul i64 %v.66, %b_scales_stride0, !dbg !11
  %v.68 = add i64 %v.65, %v.67, !dbg !11
  %v.69 = and i64 %v.68, 144115188075855871, !dbg !11
  %v.70 = or i64 %v.69, -9223372036854775808, !dbg !11
  %v.71 = bitcast i64 %v.70 to <2 x i32>, !dbg !11
  %v.72 = add i32 %v.35, 9344, !dbg !11
  %v.73 = shl i32 %v.64, 16, !dbg !11
  %v.74 = shl i32 %v.62, 16, !dbg !11
  %v.75 = trunc i64 %b_scales_stride0 to i32, !dbg !11
  %v.76 = extractelement <2 x i32> %v.71, i32 0, !dbg !11
  %v.77 = extractelement <2 x i32> %v.71, i32 1, !dbg !11
  %v.78 = insertelement <4 x i32> poison, i32 1, i32 0, !dbg !11
  %v.79 = insertelement <4 x i32> %v.78, i32 %v.72, i32 1, !dbg !11
  %v.80 = insertelement <4 x i32> %v.79, i32 %v.76, i32 2, !dbg !11
  %v.81 = insertelement <4 x i32> %v.80, i32 %v.77, i32 3, !dbg !11
  %v.82 = insertelement <8 x i32> poison, i32 0, i32 0, !dbg !11
  %v.83 = insertelement <8 x i32> %v.82, i32 %v.73, i32 1, !dbg !11
  %v.84 = insertelement <8 x i32> %v.83, i32 %v.74, i32 2, !dbg !11
  %v.85 = insertelement <8 x i32> %v.84, i32 262144, i32 3, !dbg !11
  %v.86 = insertelement <8 x i32> %v.85, i32 16, i32 4, !dbg !11
  %v.87 = insertelement <8 x i32> %v.86, i32 %v.75, i32 5, !dbg !11
  %v.88 = insertelement <8 x i32> %v.87, i32 0, i32 6, !dbg !11
  %v.89 = insertelement <8 x i32> %v.88, i32 0, i32 7, !dbg !11
  call void @llvm.amdgcn.tensor.load.to.lds.d2(<4 x i32> %v.81, <8 x i32> %v.89, i32 0), !dbg !11
  %v.90 = icmp ult i32 0, %a_size1, !dbg !10
  %v.91 = and i1 %v.13, %v.90, !dbg !10
  %v.92 = select i1 %v.91, i32 %v.22, i32 0, !dbg !10
  %v.93 = call i32 @llvm.umin.i32(i32 %a_size1, i32 128), !dbg !10
  %v.94 = select i1 %v.90, i32 %v.93, i32 0, !dbg !10
  %v.95 = ptrtoint ptr addrspace(1) %a to i64, !dbg !10
  %v.96 = mul i64 %v.27, %a_stride0, !dbg !10
  %v.97 = add i64 %v.95, %v.96, !dbg !10
  %v.98 = and i64 %v.97, 144115188075855871, !dbg !10
  %v.99 = or i64 %v.98, -9223372036854775808, !dbg !10
  %v.100 = bitcast i64 %v.99 to <2 x i32>, !dbg !10
  %v.101 = mul i32 %v.17, 144, !dbg !10
  %v.102 = add i32 %v.34, %v.101, !dbg !10
  %v.103 = shl i32 %v.94, 16, !dbg !10
  %v.104 = shl i32 %v.92, 16, !dbg !10
  %v.105 = trunc i64 %a_stride0 to i32, !dbg !10
  %v.106 = extractelement <2 x i32> %v.100, i32 0, !dbg !10
  %v.107 = extractelement <2 x i32> %v.100, i32 1, !dbg !10
  %v.108 = insertelement <4 x i32> poison, i32 1, i32 0, !dbg !10
  %v.109 = insertelement <4 x i32> %v.108, i32 %v.102, i32 1, !dbg !10
  %v.110 = insertelement <4 x i32> %v.109, i32 %v.106, i32 2, !dbg !10
  %v.111 = insertelement <4 x i32> %v.110, i32 %v.107, i32 3, !dbg !10
  %v.112 = insertelement <8 x i32> poison, i32 118489088, i32 0, !dbg !10
  %v.113 = insertelement <8 x i32> %v.112, i32 %v.103, i32 1, !dbg !10
  %v.114 = insertelement <8 x i32> %v.113, i32 %v.104, i32 2, !dbg !10
  %v.115 = insertelement <8 x i32> %v.114, i32 8388608, i32 3, !dbg !10
  %v.116 = insertelement <8 x i32> %v.115, i32 16, i32 4, !dbg !10
  %v.117 = insertelement <8 x i32> %v.116, i32 %v.105, i32 5, !dbg !10
  %v.118 = insertelement <8 x i32> %v.117, i32 0, i32 6, !dbg !10
  %v.119 = insertelement <8 x i32> %v.118, i32 0, i32 7, !dbg !10
  call void @llvm.amdgcn.tensor.load.to.lds.d2(<4 x i32> %v.111, <8 x i32> %v.119, i32 0), !dbg !10
  %v.120 = icmp ult i32 0, %b_size1, !dbg !11
  %v.121 = and i1 %v.54, %v.120, !dbg !11
  %v.122 = select i1 %v.121, i32 %v.61, i32 0, !dbg !11
  %v.123 = call i32 @llvm.umin.i32(i32 %b_size1, i32 128), !dbg !11
  %v.124 = select i1 %v.120, i32 %v.123, i32 0, !dbg !11
  %v.125 = ptrtoint ptr addrspace(1) %b to i64, !dbg !11
  %v.126 = mul i64 %v.66, %b_stride0, !dbg !11
  %v.127 = add i64 %v.125, %v.126, !dbg !11
  %v.128 = and i64 %v.127, 144115188075855871, !dbg !11
  %v.129 = or i64 %v.128, -9223372036854775808, !dbg !11
  %v.130 = bitcast i64 %v.129 to <2 x i32>, !dbg !11
  %v.131 = add i32 %v.102, 4736, !dbg !11
  %v.132 = shl i32 %v.124, 16, !dbg !11
  %v.133 = shl i32 %v.122, 16, !dbg !11
  %v.134 = trunc i64 %b_stride0 to i32, !dbg !11
  %v.135 = extractelement <2 x i32> %v.130, i32 0, !dbg !11
  %v.136 = extractelement <2 x i32> %v.130, i32 1, !dbg !11
  %v.137 = insertelement <4 x i32> poison, i32 1, i32 0, !dbg !11
  %v.138 = insertelement <4 x i32> %v.137, i32 %v.131, i32 1, !dbg !11
  %v.139 = insertelement <4 x i32> %v.138, i32 %v.135, i32 2, !dbg !11
  %v.140 = insertelement <4 x i32> %v.139, i32 %v.136, i32 3, !dbg !11
  %v.141 = insertelement <8 x i32> poison, i32 118489088, i32 0, !dbg !11
  %v.142 = insertelement <8 x i32> %v.141, i32 %v.132, i32 1, !dbg !11
  %v.143 = insertelement <8 x i32> %v.142, i32 %v.133, i32 2, !dbg !11
  %v.144 = insertelement <8 x i32> %v.143, i32 8388608, i32 3, !dbg !11
  %v.145 = insertelement <8 x i32> %v.144, i32 16, i32 4, !dbg !11
  %v.146 = insertelement <8 x i32> %v.145, i32 %v.134, i32 5, !dbg !11
  %v.147 = insertelement <8 x i32> %v.146, i32 0, i32 6, !dbg !11
  %v.148 = insertelement <8 x i32> %v.147, i32 0, i32 7, !dbg !11
  call void @llvm.amdgcn.tensor.load.to.lds.d2(<4 x i32> %v.140, <8 x i32> %v.148, i32 0), !dbg !11
  %v.149 = icmp slt i32 0, %a_size1, !dbg !12
  br i1 %v.149, label %then.150, label %after.150, !dbg !12
then.150:
  br label %loop.151
loop.151:
  %v.152 = phi i32 [0, %then.150], [%v.398, %after.284]
  %v.153 = phi i32 [0, %then.150], [%v.287, %after.284]
  %v.154 = phi i32 [9472, %then.150], [%v.286, %after.284]
  %v.155 = phi <8 x float> [zeroinitializer, %then.150], [%v.331, %after.284]
  %v.156 = phi <8 x float> [zeroinitializer, %then.150], [%v.393, %after.284]
  %v.157 = add i32 %v.152, 128, !dbg !12
  %v.158 = ashr i32 %v.157, 5, !dbg !10
  %v.159 = sub i32 %a_size1, %v.152, !dbg !12
  %v.160 = add i32 %v.159, -1, !dbg !12
  %v.161 = lshr i32 %v.160, 7, !dbg !12
  %v.162 = call i32 @llvm.umin.i32(i32 %v.161, i32 2147483646), !dbg !12
  %v.163 = add i32 %v.162, 1, !dbg !12
  %v.164 = add i32 %v.4, -3, !dbg !12
  %v.165 = sub i32 %v.164, %v.158, !dbg !12
  %v.166 = icmp ult i32 %v.158, %v.5, !dbg !12
  %v.167 = ashr i32 %v.165, 2, !dbg !12
  %v.168 = add i32 %v.167, 1, !dbg !12
  %v.169 = select i1 %v.166, i32 %v.168, i32 1, !dbg !12
  %v.170 = call i32 @llvm.smin.i32(i32 %v.163, i32 %v.169), !dbg !12
  %v.171 = add i32 %v.7, -3, !dbg !12
  %v.172 = sub i32 %v.171, %v.158, !dbg !12
  %v.173 = icmp ult i32 %v.158, %v.8, !dbg !12
  %v.174 = ashr i32 %v.172, 2, !dbg !12
  %v.175 = add i32 %v.174, 1, !dbg !12
  %v.176 = select i1 %v.173, i32 %v.175, i32 1, !dbg !12
  %v.177 = call i32 @llvm.smin.i32(i32 %v.170, i32 %v.176), !dbg !12
  %v.178 = add i32 %a_size1, -128, !dbg !12
  %v.179 = sub i32 %v.178, %v.157, !dbg !12
  %v.180 = icmp ult i32 %v.157, %a_size1, !dbg !12
  %v.181 = ashr i32 %v.179, 7, !dbg !12
  %v.182 = add i32 %v.181, 1, !dbg !12
  %v.183 = select i1 %v.180, i32 %v.182, i32 1, !dbg !12
  %v.184 = call i32 @llvm.smin.i32(i32 %v.177, i32 %v.183), !dbg !12
  %v.185 = add i32 %b_size1, -128, !dbg !12
  %v.186 = sub i32 %v.185, %v.157, !dbg !12
  %v.187 = icmp ult i32 %v.157, %b_size1, !dbg !12
  %v.188 = ashr i32 %v.186, 7, !dbg !12
  %v.189 = add i32 %v.188, 1, !dbg !12
  %v.190 = select i1 %v.187, i32 %v.189, i32 1, !dbg !12
  %v.191 = call i32 @llvm.smin.i32(i32 %v.184, i32 %v.190), !dbg !12
  %v.192 = call i32 @llvm.smax.i32(i32 %v.191, i32 1), !dbg !12
  %v.193 = and i1 %v.13, %v.166, !dbg !10
  %v.194 = select i1 %v.193, i32 %v.22, i32 0, !dbg !10
  %v.195 = sub i32 %v.5, %v.158, !dbg !10
  %v.196 = call i32 @llvm.umin.i32(i32 %v.195, i32 4), !dbg !10
  %v.197 = select i1 %v.166, i32 %v.196, i32 0, !dbg !10
  %v.198 = sext i32 %v.158 to i64, !dbg !10
  %v.199 = add i64 %v.28, %v.198, !dbg !10
  %v.200 = add i64 %v.26, %v.199, !dbg !10
  %v.201 = and i64 %v.200, 144115188075855871, !dbg !10
  %v.202 = or i64 %v.201, -9223372036854775808, !dbg !10
  %v.203 = shl i32 %v.197, 16, !dbg !10
  %v.204 = shl i32 %v.194, 16, !dbg !10
  %v.205 = insertelement <8 x i32> poison, i32 0, i32 0, !dbg !10
  %v.206 = insertelement <8 x i32> %v.205, i32 %v.203, i32 1, !dbg !10
  %v.207 = insertelement <8 x i32> %v.206, i32 %v.204, i32 2, !dbg !10
  %v.208 = insertelement <8 x i32> %v.207, i32 262144, i32 3, !dbg !10
  %v.209 = insertelement <8 x i32> %v.208, i32 16, i32 4, !dbg !10
  %v.210 = insertelement <8 x i32> %v.209, i32 %v.39, i32 5, !dbg !10
  %v.211 = insertelement <8 x i32> %v.210, i32 0, i32 6, !dbg !10
  %v.212 = insertelement <8 x i32> %v.211, i32 0, i32 7, !dbg !10
  %v.213 = and i1 %v.54, %v.173, !dbg !11
  %v.214 = select i1 %v.213, i32 %v.61, i32 0, !dbg !11
  %v.215 = sub i32 %v.8, %v.158, !dbg !11
  %v.216 = call i32 @llvm.umin.i32(i32 %v.215, i32 4), !dbg !11
  %v.217 = select i1 %v.173, i32 %v.216, i32 0, !dbg !11
  %v.218 = add i64 %v.67, %v.198, !dbg !11
  %v.219 = add i64 %v.65, %v.218, !dbg !11
  %v.220 = and i64 %v.219, 144115188075855871, !dbg !11
  %v.221 = or i64 %v.220, -9223372036854775808, !dbg !11
  %v.222 = shl i32 %v.217, 16, !dbg !11
  %v.223 = shl i32 %v.214, 16, !dbg !11
  %v.224 = insertelement <8 x i32> poison, i32 0, i32 0, !dbg !11
  %v.225 = insertelement <8 x i32> %v.224, i32 %v.222, i32 1, !dbg !11
  %v.226 = insertelement <8 x i32> %v.225, i32 %v.223, i32 2, !dbg !11
  %v.227 = insertelement <8 x i32> %v.226, i32 262144, i32 3, !dbg !11
  %v.228 = insertelement <8 x i32> %v.227, i32 16, i32 4, !dbg !11
  %v.229 = insertelement <8 x i32> %v.228, i32 %v.75, i32 5, !dbg !11
  %v.230 = insertelement <8 x i32> %v.229, i32 0, i32 6, !dbg !11
  %v.231 = insertelement <8 x i32> %v.230, i32 0, i32 7, !dbg !11
  %v.232 = and i1 %v.13, %v.180, !dbg !10
  %v.233 = select i1 %v.232, i32 %v.22, i32 0, !dbg !10
  %v.234 = sub i32 %a_size1, %v.157, !dbg !10
  %v.235 = call i32 @llvm.umin.i32(i32 %v.234, i32 128), !dbg !10
  %v.236 = select i1 %v.180, i32 %v.235, i32 0, !dbg !10
  %v.237 = sext i32 %v.157 to i64, !dbg !10
  %v.238 = add i64 %v.96, %v.237, !dbg !10
  %v.239 = add i64 %v.95, %v.238, !dbg !10
  %v.240 = and i64 %v.239, 144115188075855871, !dbg !10
  %v.241 = or i64 %v.240, -9223372036854775808, !dbg !10
  %v.242 = shl i32 %v.236, 16, !dbg !10
  %v.243 = shl i32 %v.233, 16, !dbg !10
  %v.244 = insertelement <8 x i32> poison, i32 118489088, i32 0, !dbg !10
  %v.245 = insertelement <8 x i32> %v.244, i32 %v.242, i32 1, !dbg !10
  %v.246 = insertelement <8 x i32> %v.245, i32 %v.243, i32 2, !dbg !10
  %v.247 = insertelement <8 x i32> %v.246, i32 8388608, i32 3, !dbg !10
  %v.248 = insertelement <8 x i32> %v.247, i32 16, i32 4, !dbg !10
  %v.249 = insertelement <8 x i32> %v.248, i32 %v.105, i32 5, !dbg !10
  %v.250 = insertelement <8 x i32> %v.249, i32 0, i32 6, !dbg !10
  %v.251 = insertelement <8 x i32> %v.250, i32 0, i32 7, !dbg !10
  %v.252 = and i1 %v.54, %v.187, !dbg !11
  %v.253 = select i1 %v.252, i32 %v.61, i32 0, !dbg !11
  %v.254 = sub i32 %b_size1, %v.157, !dbg !11
  %v.255 = call i32 @llvm.umin.i32(i32 %v.254, i32 128), !dbg !11
  %v.256 = select i1 %v.187, i32 %v.255, i32 0, !dbg !11
  %v.257 = add i64 %v.126, %v.237, !dbg !11
  %v.258 = add i64 %v.125, %v.257, !dbg !11
  %v.259 = and i64 %v.258, 144115188075855871, !dbg !11
  %v.260 = or i64 %v.259, -9223372036854775808, !dbg !11
  %v.261 = shl i32 %v.256, 16, !dbg !11
  %v.262 = shl i32 %v.253, 16, !dbg !11
  %v.263 = insertelement <8 x i32> poison, i32 118489088, i32 0, !dbg !11
  %v.264 = insertelement <8 x i32> %v.263, i32 %v.261, i32 1, !dbg !11
  %v.265 = insertelement <8 x i32> %v.264, i32 %v.262, i32 2, !dbg !11
  %v.266 = insertelement <8 x i32> %v.265, i32 8388608, i32 3, !dbg !11
  %v.267 = insertelement <8 x i32> %v.266, i32 16, i32 4, !dbg !11
  %v.268 = insertelement <8 x i32> %v.267, i32 %v.134, i32 5, !dbg !11
  %v.269 = insertelement <8 x i32> %v.268, i32 0, i32 6, !dbg !11
  %v.270 = insertelement <8 x i32> %v.269, i32 0, i32 7, !dbg !11
  %v.271 = and i32 %v.1, 15, !dbg !10
  %v.272 = mul i32 %v.271, 144, !dbg !10
  %v.273 = lshr i32 %v.1, 4, !dbg !10
  %v.274 = and i32 %v.273, 1, !dbg !10
  %v.275 = shl i32 %v.274, 4, !dbg !10
  %v.276 = add i32 %v.272, %v.275, !dbg !10
  %v.277 = lshr i32 %v.1, 5, !dbg !10
  %v.278 = and i32 %v.277, 1, !dbg !10
  %v.279 = mul i32 %v.278, 2304, !dbg !10
  %v.280 = add i32 %v.276, %v.279, !dbg !10
  %v.281 = shl i32 %v.271, 2, !dbg !10
  %v.282 = shl i32 %v.278, 6, !dbg !10
  %v.283 = add i32 %v.281, %v.282, !dbg !10
  br label %loop.284
loop.284:
  %v.285 = phi i32 [0, %loop.151], [%v.394, %loop.284]
  %v.286 = phi i32 [%v.153, %loop.151], [%v.287, %loop.284]
  %v.287 = phi i32 [%v.154, %loop.151], [%v.286, %loop.284]
  %v.288 = phi <8 x float> [%v.155, %loop.151], [%v.331, %loop.284]
  %v.289 = phi <8 x float> [%v.156, %loop.151], [%v.393, %loop.284]
  call void @llvm.amdgcn.s.wait.tensorcnt(i16 0), !dbg !12
  call void @llvm.amdgcn.s.wait.dscnt(i16 0), !dbg !12
  fence syncscope("workgroup") release, !mmra !13, !dbg !12
  call void @llvm.amdgcn.s.barrier(), !dbg !12
  fence syncscope("workgroup") acquire, !mmra !13, !dbg !12
  call void @llvm.experimental.noalias.scope.decl(metadata !16), !dbg !12
  %v.290 = add i32 %v.283, %v.286, !dbg !10
  %v.291 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.290, !dbg !10
  %v.292 = getelementptr i8, ptr addrspace(3) %v.291, i32 4608, !dbg !10
  %v.293 = load i32, ptr addrspace(3) %v.292, align 4, !noalias !16, !dbg !10
  %v.294 = add i32 %v.281, %v.286, !dbg !11
  %v.295 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.294, !dbg !11
  %v.296 = getelementptr i8, ptr addrspace(3) %v.295, i32 9344, !dbg !11
  %v.297 = load i32, ptr addrspace(3) %v.296, align 4, !noalias !16, !dbg !11
  %v.298 = add i32 %v.280, %v.286, !dbg !10
  %v.299 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.298, !dbg !10
  %v.300 = getelementptr i8, ptr addrspace(3) %v.299, i32 96, !dbg !10
  %v.301 = load <4 x i32>, ptr addrspace(3) %v.300, align 16, !noalias !16, !dbg !10
  %v.302 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.298, !dbg !10
  %v.303 = getelementptr i8, ptr addrspace(3) %v.302, i32 64, !dbg !10
  %v.304 = load <4 x i32>, ptr addrspace(3) %v.303, align 16, !noalias !16, !dbg !10
  %v.305 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.298, !dbg !10
  %v.306 = getelementptr i8, ptr addrspace(3) %v.305, i32 32, !dbg !10
  %v.307 = load <4 x i32>, ptr addrspace(3) %v.306, align 16, !noalias !16, !dbg !10
  %v.308 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.298, !dbg !10
  %v.309 = load <4 x i32>, ptr addrspace(3) %v.308, align 16, !noalias !16, !dbg !10
  %v.310 = add i32 %v.276, %v.286, !dbg !11
  %v.311 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.310, !dbg !11
  %v.312 = getelementptr i8, ptr addrspace(3) %v.311, i32 4832, !dbg !11
  %v.313 = load <4 x i32>, ptr addrspace(3) %v.312, align 16, !noalias !16, !dbg !11
  %v.314 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.310, !dbg !11
  %v.315 = getelementptr i8, ptr addrspace(3) %v.314, i32 4800, !dbg !11
  %v.316 = load <4 x i32>, ptr addrspace(3) %v.315, align 16, !noalias !16, !dbg !11
  %v.317 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.310, !dbg !11
  %v.318 = getelementptr i8, ptr addrspace(3) %v.317, i32 4768, !dbg !11
  %v.319 = load <4 x i32>, ptr addrspace(3) %v.318, align 16, !noalias !16, !dbg !11
  %v.320 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.310, !dbg !11
  %v.321 = getelementptr i8, ptr addrspace(3) %v.320, i32 4736, !dbg !11
  %v.322 = load <4 x i32>, ptr addrspace(3) %v.321, align 16, !noalias !16, !dbg !11
  call void @llvm.amdgcn.sched.barrier(i32 0)
  %v.323 = shufflevector <4 x i32> %v.322, <4 x i32> %v.319, <8 x i32> <i32 0, i32 1, i32 2, i32 3, i32 4, i32 5, i32 6, i32 7>, !dbg !17
  %v.324 = shufflevector <4 x i32> %v.316, <4 x i32> %v.313, <8 x i32> <i32 0, i32 1, i32 2, i32 3, i32 4, i32 5, i32 6, i32 7>, !dbg !17
  %v.325 = shufflevector <8 x i32> %v.323, <8 x i32> %v.324, <16 x i32> <i32 0, i32 1, i32 2, i32 3, i32 4, i32 5, i32 6, i32 7, i32 8, i32 9, i32 10, i32 11, i32 12, i32 13, i32 14, i32 15>, !dbg !17
  %v.326 = shufflevector <4 x i32> %v.309, <4 x i32> %v.307, <8 x i32> <i32 0, i32 1, i32 2, i32 3, i32 4, i32 5, i32 6, i32 7>, !dbg !17
  %v.327 = shufflevector <4 x i32> %v.304, <4 x i32> %v.301, <8 x i32> <i32 0, i32 1, i32 2, i32 3, i32 4, i32 5, i32 6, i32 7>, !dbg !17
  %v.328 = shufflevector <8 x i32> %v.326, <8 x i32> %v.327, <16 x i32> <i32 0, i32 1, i32 2, i32 3, i32 4, i32 5, i32 6, i32 7, i32 8, i32 9, i32 10, i32 11, i32 12, i32 13, i32 14, i32 15>, !dbg !17
  %v.329 = call i32 asm "", "=v,0"(i32 %v.297) nounwind memory(none), !dbg !17
  %v.330 = call i32 asm "", "=v,0"(i32 %v.293) nounwind memory(none), !dbg !17
  %v.331 = call <8 x float> @llvm.amdgcn.wmma.scale.f32.16x16x128.f8f6f4.v8f32.v16i32.v16i32(i32 0, <16 x i32> %v.325, i32 0, <16 x i32> %v.328, i16 0, <8 x float> %v.288, i32 0, i32 0, i32 %v.329, i32 0, i32 0, i32 %v.330, i1 false, i1 false), !dbg !17
  call void @llvm.amdgcn.sched.barrier(i32 0)
  %v.332 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.294, !dbg !11
  %v.333 = getelementptr i8, ptr addrspace(3) %v.332, i32 9408, !dbg !11
  %v.334 = load i32, ptr addrspace(3) %v.333, align 4, !noalias !16, !dbg !11
  %v.335 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.310, !dbg !11
  %v.336 = getelementptr i8, ptr addrspace(3) %v.335, i32 7136, !dbg !11
  %v.337 = load <4 x i32>, ptr addrspace(3) %v.336, align 16, !noalias !16, !dbg !11
  %v.338 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.310, !dbg !11
  %v.339 = getelementptr i8, ptr addrspace(3) %v.338, i32 7104, !dbg !11
  %v.340 = load <4 x i32>, ptr addrspace(3) %v.339, align 16, !noalias !16, !dbg !11
  %v.341 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.310, !dbg !11
  %v.342 = getelementptr i8, ptr addrspace(3) %v.341, i32 7072, !dbg !11
  %v.343 = load <4 x i32>, ptr addrspace(3) %v.342, align 16, !noalias !16, !dbg !11
  %v.344 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.310, !dbg !11
  %v.345 = getelementptr i8, ptr addrspace(3) %v.344, i32 7040, !dbg !11
  %v.346 = load <4 x i32>, ptr addrspace(3) %v.345, align 16, !noalias !16, !dbg !11
  %v.347 = add i32 %v.33, %v.287, !dbg !10
  %v.348 = add i32 %v.34, %v.347, !dbg !10
  %v.349 = add i32 %v.348, 4608, !dbg !10
  %v.350 = zext i32 %v.285 to i64, !dbg !10
  %v.351 = shl i64 %v.350, 2, !dbg !10
  %v.352 = add i64 %v.202, %v.351, !dbg !10
  %v.353 = bitcast i64 %v.352 to <2 x i32>, !dbg !10
  %v.354 = extractelement <2 x i32> %v.353, i32 0, !dbg !10
  %v.355 = extractelement <2 x i32> %v.353, i32 1, !dbg !10
  %v.356 = insertelement <4 x i32> poison, i32 1, i32 0, !dbg !10
  %v.357 = insertelement <4 x i32> %v.356, i32 %v.349, i32 1, !dbg !10
  %v.358 = insertelement <4 x i32> %v.357, i32 %v.354, i32 2, !dbg !10
  %v.359 = insertelement <4 x i32> %v.358, i32 %v.355, i32 3, !dbg !10
  call void @llvm.amdgcn.tensor.load.to.lds.d2(<4 x i32> %v.359, <8 x i32> %v.212, i32 0), !alias.scope !16, !dbg !10
  %v.360 = add i32 %v.348, 9344, !dbg !11
  %v.361 = add i64 %v.221, %v.351, !dbg !11
  %v.362 = bitcast i64 %v.361 to <2 x i32>, !dbg !11
  %v.363 = extractelement <2 x i32> %v.362, i32 0, !dbg !11
  %v.364 = extractelement <2 x i32> %v.362, i32 1, !dbg !11
  %v.365 = insertelement <4 x i32> poison, i32 1, i32 0, !dbg !11
  %v.366 = insertelement <4 x i32> %v.365, i32 %v.360, i32 1, !dbg !11
  %v.367 = insertelement <4 x i32> %v.366, i32 %v.363, i32 2, !dbg !11
  %v.368 = insertelement <4 x i32> %v.367, i32 %v.364, i32 3, !dbg !11
  call void @llvm.amdgcn.tensor.load.to.lds.d2(<4 x i32> %v.368, <8 x i32> %v.231, i32 0), !alias.scope !16, !dbg !11
  %v.369 = add i32 %v.101, %v.287, !dbg !10
  %v.370 = add i32 %v.34, %v.369, !dbg !10
  %v.371 = shl i64 %v.350, 7, !dbg !10
  %v.372 = add i64 %v.241, %v.371, !dbg !10
  %v.373 = bitcast i64 %v.372 to <2 x i32>, !dbg !10
  %v.374 = extractelement <2 x i32> %v.373, i32 0, !dbg !10
  %v.375 = extractelement <2 x i32> %v.373, i32 1, !dbg !10
  %v.376 = insertelement <4 x i32> poison, i32 1, i32 0, !dbg !10
  %v.377 = insertelement <4 x i32> %v.376, i32 %v.370, i32 1, !dbg !10
  %v.378 = insertelement <4 x i32> %v.377, i32 %v.374, i32 2, !dbg !10
  %v.379 = insertelement <4 x i32> %v.378, i32 %v.375, i32 3, !dbg !10
  call void @llvm.amdgcn.tensor.load.to.lds.d2(<4 x i32> %v.379, <8 x i32> %v.251, i32 0), !alias.scope !16, !dbg !10
  %v.380 = add i32 %v.370, 4736, !dbg !11
  %v.381 = add i64 %v.260, %v.371, !dbg !11
  %v.382 = bitcast i64 %v.381 to <2 x i32>, !dbg !11
  %v.383 = extractelement <2 x i32> %v.382, i32 0, !dbg !11
  %v.384 = extractelement <2 x i32> %v.382, i32 1, !dbg !11
  %v.385 = insertelement <4 x i32> poison, i32 1, i32 0, !dbg !11
  %v.386 = insertelement <4 x i32> %v.385, i32 %v.380, i32 1, !dbg !11
  %v.387 = insertelement <4 x i32> %v.386, i32 %v.383, i32 2, !dbg !11
  %v.388 = insertelement <4 x i32> %v.387, i32 %v.384, i32 3, !dbg !11
  call void @llvm.amdgcn.tensor.load.to.lds.d2(<4 x i32> %v.388, <8 x i32> %v.270, i32 0), !alias.scope !16, !dbg !11
  call void @llvm.amdgcn.sched.barrier(i32 0)
  call void @llvm.amdgcn.sched.barrier(i32 0)
  %v.389 = shufflevector <4 x i32> %v.346, <4 x i32> %v.343, <8 x i32> <i32 0, i32 1, i32 2, i32 3, i32 4, i32 5, i32 6, i32 7>, !dbg !17
  %v.390 = shufflevector <4 x i32> %v.340, <4 x i32> %v.337, <8 x i32> <i32 0, i32 1, i32 2, i32 3, i32 4, i32 5, i32 6, i32 7>, !dbg !17
  %v.391 = shufflevector <8 x i32> %v.389, <8 x i32> %v.390, <16 x i32> <i32 0, i32 1, i32 2, i32 3, i32 4, i32 5, i32 6, i32 7, i32 8, i32 9, i32 10, i32 11, i32 12, i32 13, i32 14, i32 15>, !dbg !17
  %v.392 = call i32 asm "", "=v,0"(i32 %v.334) nounwind memory(none), !dbg !17
  %v.393 = call <8 x float> @llvm.amdgcn.wmma.scale.f32.16x16x128.f8f6f4.v8f32.v16i32.v16i32(i32 0, <16 x i32> %v.391, i32 0, <16 x i32> %v.328, i16 0, <8 x float> %v.289, i32 0, i32 0, i32 %v.392, i32 0, i32 0, i32 %v.330, i1 false, i1 false), !dbg !17
  call void @llvm.amdgcn.sched.barrier(i32 0)
  %v.394 = add i32 %v.285, 1, !dbg !12
  %v.395 = icmp slt i32 %v.394, %v.192, !dbg !12
  br i1 %v.395, label %loop.284, label %after.284, !dbg !12
after.284:
  %v.396 = icmp ule i32 %v.192, %v.161, !dbg !12
  %v.397 = shl i32 %v.192, 7, !dbg !12
  %v.398 = add i32 %v.152, %v.397, !dbg !12
  br i1 %v.396, label %loop.151, label %after.151, !dbg !12
after.151:
  br label %after.150
after.150:
  %v.399 = phi <8 x float> [%v.331, %after.151], [zeroinitializer, %entry.0]
  %v.400 = phi <8 x float> [%v.393, %after.151], [zeroinitializer, %entry.0]
  %v.401 = call i32 asm "", "=v,0"(i32 %v.1) nounwind memory(none), !dbg !12
  call void @llvm.amdgcn.s.wait.tensorcnt(i16 0), !dbg !12
  %v.402 = icmp ult i32 %v.10, %c_size0, !dbg !18
  %v.403 = icmp ult i32 %v.12, %c_size1, !dbg !18
  %v.404 = and i1 %v.402, %v.403, !dbg !18
  %v.405 = and i32 %v.401, 15, !dbg !18
  %v.406 = lshr i32 %v.401, 5, !dbg !18
  %v.407 = and i32 %v.406, 1, !dbg !18
  %v.408 = shl i32 %v.407, 4, !dbg !18
  %v.409 = add i32 %v.405, %v.408, !dbg !18
  %v.410 = lshr i32 %v.401, 4, !dbg !18
  %v.411 = and i32 %v.410, 1, !dbg !18
  %v.412 = shl i32 %v.411, 3, !dbg !18
  %v.413 = shufflevector <8 x float> %v.399, <8 x float> poison, <4 x i32> <i32 0, i32 1, i32 2, i32 3>, !dbg !18
  %v.414 = shufflevector <8 x float> %v.399, <8 x float> poison, <4 x i32> <i32 4, i32 5, i32 6, i32 7>, !dbg !18
  %v.415 = shufflevector <8 x float> %v.400, <8 x float> poison, <4 x i32> <i32 0, i32 1, i32 2, i32 3>, !dbg !18
  %v.416 = shufflevector <8 x float> %v.400, <8 x float> poison, <4 x i32> <i32 4, i32 5, i32 6, i32 7>, !dbg !18
  %v.417 = bitcast <4 x float> %v.413 to <4 x i32>, !dbg !18
  %v.418 = trunc i64 %c_stride0 to i32, !dbg !18
  %v.419 = mul i32 %v.409, %v.418, !dbg !18
  %v.420 = shl i32 %v.412, 2, !dbg !18
  %v.421 = add i32 %v.419, %v.420, !dbg !18
  %v.422 = mul i32 %v.10, %v.418, !dbg !18
  %v.423 = shl i32 %v.12, 2, !dbg !18
  %v.424 = add i32 %v.422, %v.423, !dbg !18
  %v.425 = add i32 %v.424, %v.421, !dbg !18
  %v.426 = select i1 %v.404, i32 -2147483648, i32 0, !dbg !18
  %v.427 = zext i32 %v.426 to i64, !dbg !18
  %v.428 = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %c, i16 0, i64 %v.427, i32 0), !dbg !18
  call void @llvm.amdgcn.raw.ptr.buffer.store.v4i32(<4 x i32> %v.417, ptr addrspace(8) %v.428, i32 %v.425, i32 0, i32 0), !dbg !18
  %v.429 = bitcast <4 x float> %v.414 to <4 x i32>, !dbg !18
  %v.430 = add i32 %v.425, 16, !dbg !18
  call void @llvm.amdgcn.raw.ptr.buffer.store.v4i32(<4 x i32> %v.429, ptr addrspace(8) %v.428, i32 %v.430, i32 0, i32 0), !dbg !18
  %v.431 = bitcast <4 x float> %v.415 to <4 x i32>, !dbg !18
  %v.432 = add i32 %v.425, 64, !dbg !18
  call void @llvm.amdgcn.raw.ptr.buffer.store.v4i32(<4 x i32> %v.431, ptr addrspace(8) %v.428, i32 %v.432, i32 0, i32 0), !dbg !18
  %v.433 = bitcast <4 x float> %v.416 to <4 x i32>, !dbg !18
  %v.434 = add i32 %v.425, 80, !dbg !18
  call void @llvm.amdgcn.raw.ptr.buffer.store.v4i32(<4 x i32> %v.433, ptr addrspace(8) %v.428, i32 %v.434, i32 0, i32 0), !dbg !18
  ret void
}

declare <8 x float> @llvm.amdgcn.wmma.scale.f32.16x16x128.f8f6f4.v8f32.v16i32.v16i32(i32 immarg, <16 x i32>, i32 immarg, <16 x i32>, i16 immarg, <8 x float>, i32 immarg, i32 immarg, i32, i32 immarg, i32 immarg, i32, i1 immarg, i1 immarg)
declare i32 @llvm.amdgcn.readfirstlane.i32(i32)
declare i32 @llvm.amdgcn.workgroup.id.x()
declare i32 @llvm.amdgcn.workgroup.id.y()
declare i32 @llvm.amdgcn.workitem.id.x()
declare i32 @llvm.smax.i32(i32, i32)
declare i32 @llvm.smin.i32(i32, i32)
declare i32 @llvm.umin.i32(i32, i32)
declare ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1), i16, i64, i32)
declare void @llvm.amdgcn.raw.ptr.buffer.store.v4i32(<4 x i32>, ptr addrspace(8), i32, i32, i32)
declare void @llvm.amdgcn.s.barrier()
declare void @llvm.amdgcn.s.wait.dscnt(i16)
declare void @llvm.amdgcn.s.wait.tensorcnt(i16)
declare void @llvm.amdgcn.sched.barrier(i32)
declare void @llvm.amdgcn.tensor.load.to.lds.d2(<4 x i32>, <8 x i32>, i32)
declare void @llvm.experimental.noalias.scope.decl(metadata)

attributes #0 = { nounwind "amdgpu-flat-work-group-size"="64,64" "uniform-work-group-size"="true" "amdgpu-no-completion-action" "amdgpu-no-default-queue" "amdgpu-no-dispatch-id" "amdgpu-no-dispatch-ptr" "amdgpu-no-flat-scratch-init" "amdgpu-no-heap-ptr" "amdgpu-no-hostcall-ptr" "amdgpu-no-implicitarg-ptr" "amdgpu-no-lds-kernel-id" "amdgpu-no-multigrid-sync-arg" "amdgpu-no-queue-ptr" "amdgpu-no-workitem-id-y" "amdgpu-no-workitem-id-z" }

!llvm.dbg.cu = !{!1}
!llvm.module.flags = !{!5, !6}
!0 = !DIFile(filename: "gemm.py", directory: "")
!1 = distinct !DICompileUnit(language: DW_LANG_C, file: !0, emissionKind: NoDebug)
!2 = !{}
!3 = !DISubroutineType(types: !2)
!4 = distinct !DISubprogram(name: "gemm", file: !0, type: !3, spFlags: DISPFlagDefinition, unit: !1)
!5 = !{i32 2, !"Debug Info Version", i32 3}
!6 = !{i32 1, !"amdhsa_code_object_version", i32 500}
!7 = !DILocation(line: 7, column: 1, scope: !4)
!8 = !DILocation(line: 9, column: 16, scope: !4)
!9 = !DILocation(line: 9, column: 39, scope: !4)
!10 = !DILocation(line: 12, column: 13, scope: !4)
!11 = !DILocation(line: 13, column: 13, scope: !4)
!12 = !DILocation(line: 11, column: 5, scope: !4)
!13 = !{!"amdgpu-synchronize-as", !"local"}
!14 = !{!"rings"}
!15 = !{!"between barriers", !14}
!16 = !{!15}
!17 = !DILocation(line: 14, column: 15, scope: !4)
!18 = !DILocation(line: 15, column: 5, scope: !4)
