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
  %v.14 = icmp ult i32 0, %a_size1, !dbg !10
  %v.15 = and i1 %v.13, %v.14, !dbg !10
  %v.16 = lshr i32 %v.2, 5, !dbg !10
  %v.17 = shl i32 %v.16, 4, !dbg !10
  %v.18 = add i32 %v.10, %v.17, !dbg !10
  %v.19 = sub i32 %a_size0, %v.18, !dbg !10
  %v.20 = call i32 @llvm.umin.i32(i32 %v.19, i32 16), !dbg !10
  %v.21 = icmp ult i32 %v.18, %a_size0, !dbg !10
  %v.22 = select i1 %v.21, i32 %v.20, i32 0, !dbg !10
  %v.23 = select i1 %v.15, i32 %v.22, i32 0, !dbg !10
  %v.24 = call i32 @llvm.umin.i32(i32 %a_size1, i32 128), !dbg !10
  %v.25 = select i1 %v.14, i32 %v.24, i32 0, !dbg !10
  %v.26 = ptrtoint ptr addrspace(1) %a to i64, !dbg !10
  %v.27 = sext i32 %v.18 to i64, !dbg !10
  %v.28 = mul i64 %v.27, %a_stride0, !dbg !10
  %v.29 = add i64 %v.26, %v.28, !dbg !10
  %v.30 = and i64 %v.29, 144115188075855871, !dbg !10
  %v.31 = or i64 %v.30, -9223372036854775808, !dbg !10
  %v.32 = bitcast i64 %v.31 to <2 x i32>, !dbg !10
  %v.33 = mul i32 %v.17, 144, !dbg !10
  %v.34 = ptrtoint ptr addrspace(3) @__lds to i32, !dbg !10
  %v.35 = add i32 %v.34, %v.33, !dbg !10
  %v.36 = shl i32 %v.25, 16, !dbg !10
  %v.37 = shl i32 %v.23, 16, !dbg !10
  %v.38 = trunc i64 %a_stride0 to i32, !dbg !10
  %v.39 = extractelement <2 x i32> %v.32, i32 0, !dbg !10
  %v.40 = extractelement <2 x i32> %v.32, i32 1, !dbg !10
  %v.41 = insertelement <4 x i32> poison, i32 1, i32 0, !dbg !10
  %v.42 = insertelement <4 x i32> %v.41, i32 %v.35, i32 1, !dbg !10
  %v.43 = insertelement <4 x i32> %v.42, i32 %v.39, i32 2, !dbg !10
  %v.44 = insertelement <4 x i32> %v.43, i32 %v.40, i32 3, !dbg !10
  %v.45 = insertelement <8 x i32> poison, i32 118489088, i32 0, !dbg !10
  %v.46 = insertelement <8 x i32> %v.45, i32 %v.36, i32 1, !dbg !10
  %v.47 = insertelement <8 x i32> %v.46, i32 %v.37, i32 2, !dbg !10
  %v.48 = insertelement <8 x i32> %v.47, i32 8388608, i32 3, !dbg !10
  %v.49 = insertelement <8 x i32> %v.48, i32 16, i32 4, !dbg !10
  %v.50 = insertelement <8 x i32> %v.49, i32 %v.38, i32 5, !dbg !10
  %v.51 = insertelement <8 x i32> %v.50, i32 0, i32 6, !dbg !10
  %v.52 = insertelement <8 x i32> %v.51, i32 0, i32 7, !dbg !10
  call void @llvm.amdgcn.tensor.load.to.lds.d2(<4 x i32> %v.44, <8 x i32> %v.52, i32 0), !dbg !10
  %v.53 = icmp ult i32 0, %v.5, !dbg !10
  %v.54 = and i1 %v.13, %v.53, !dbg !10
  %v.55 = select i1 %v.54, i32 %v.22, i32 0, !dbg !10
  %v.56 = call i32 @llvm.umin.i32(i32 %v.5, i32 4), !dbg !10
  %v.57 = select i1 %v.53, i32 %v.56, i32 0, !dbg !10
  %v.58 = ptrtoint ptr addrspace(1) %a_scales to i64, !dbg !10
  %v.59 = mul i64 %v.27, %a_scales_stride0, !dbg !10
  %v.60 = add i64 %v.58, %v.59, !dbg !10
  %v.61 = and i64 %v.60, 144115188075855871, !dbg !10
  %v.62 = or i64 %v.61, -9223372036854775808, !dbg !10
  %v.63 = bitcast i64 %v.62 to <2 x i32>, !dbg !10
  %v.64 = shl i32 %v.17, 2, !dbg !10
  %v.65 = add i32 %v.34, %v.64, !dbg !10
  %v.66 = add i32 %v.65, 4608, !dbg !10
  %v.67 = shl i32 %v.57, 16, !dbg !10
  %v.68 = shl i32 %v.55, 16, !dbg !10
  %v.69 = trunc i64 %a_scales_stride0 to i32, !dbg !10
  %v.70 = extractelement <2 x i32> %v.63, i32 0, !dbg !10
  %v.71 = extractelement <2 x i32> %v.63, i32 1, !dbg !10
  %v.72 = insertelement <4 x i32> poison, i32 1, i32 0, !dbg !10
  %v.73 = insertelement <4 x i32> %v.72, i32 %v.66, i32 1, !dbg !10
  %v.74 = insertelement <4 x i32> %v.73, i32 %v.70, i32 2, !dbg !10
  %v.75 = insertelement <4 x i32> %v.74, i32 %v.71, i32 3, !dbg !10
  %v.76 = insertelement <8 x i32> poison, i32 0, i32 0, !dbg !10
  %v.77 = insertelement <8 x i32> %v.76, i32 %v.67, i32 1, !dbg !10
  %v.78 = insertelement <8 x i32> %v.77, i32 %v.68, i32 2, !dbg !10
  %v.79 = insertelement <8 x i32> %v.78, i32 262144, i32 3, !dbg !10
  %v.80 = insertelement <8 x i32> %v.79, i32 16, i32 4, !dbg !10
  %v.81 = insertelement <8 x i32> %v.80, i32 %v.69, i32 5, !dbg !10
  %v.82 = insertelement <8 x i32> %v.81, i32 0, i32 6, !dbg !10
  %v.83 = insertelement <8 x i32> %v.82, i32 0, i32 7, !dbg !10
  call void @llvm.amdgcn.tensor.load.to.lds.d2(<4 x i32> %v.75, <8 x i32> %v.83, i32 0), !dbg !10
  %v.84 = icmp ult i32 %v.12, %b_size0, !dbg !11
  %v.85 = icmp ult i32 0, %b_size1, !dbg !11
  %v.86 = and i1 %v.84, %v.85, !dbg !11
  %v.87 = add i32 %v.12, %v.17, !dbg !11
  %v.88 = sub i32 %b_size0, %v.87, !dbg !11
  %v.89 = call i32 @llvm.umin.i32(i32 %v.88, i32 16), !dbg !11
  %v.90 = icmp ult i32 %v.87, %b_size0, !dbg !11
  %v.91 = select i1 %v.90, i32 %v.89, i32 0, !dbg !11
  %v.92 = select i1 %v.86, i32 %v.91, i32 0, !dbg !11
  %v.93 = call i32 @llvm.umin.i32(i32 %b_size1, i32 128), !dbg !11
  %v.94 = select i1 %v.85, i32 %v.93, i32 0, !dbg !11
  %v.95 = ptrtoint ptr addrspace(1) %b to i64, !dbg !11
  %v.96 = sext i32 %v.87 to i64, !dbg !11
  %v.97 = mul i64 %v.96, %b_stride0, !dbg !11
  %v.98 = add i64 %v.95, %v.97, !dbg !11
  %v.99 = and i64 %v.98, 144115188075855871, !dbg !11
  %v.100 = or i64 %v.99, -9223372036854775808, !dbg !11
  %v.101 = bitcast i64 %v.100 to <2 x i32>, !dbg !11
  %v.102 = add i32 %v.35, 4736, !dbg !11
  %v.103 = shl i32 %v.94, 16, !dbg !11
  %v.104 = shl i32 %v.92, 16, !dbg !11
  %v.105 = trunc i64 %b_stride0 to i32, !dbg !11
  %v.106 = extractelement <2 x i32> %v.101, i32 0, !dbg !11
  %v.107 = extractelement <2 x i32> %v.101, i32 1, !dbg !11
  %v.108 = insertelement <4 x i32> poison, i32 1, i32 0, !dbg !11
  %v.109 = insertelement <4 x i32> %v.108, i32 %v.102, i32 1, !dbg !11
  %v.110 = insertelement <4 x i32> %v.109, i32 %v.106, i32 2, !dbg !11
  %v.111 = insertelement <4 x i32> %v.110, i32 %v.107, i32 3, !dbg !11
  %v.112 = insertelement <8 x i32> poison, i32 118489088, i32 0, !dbg !11
  %v.113 = insertelement <8 x i32> %v.112, i32 %v.103, i32 1, !dbg !11
  %v.114 = insertelement <8 x i32> %v.113, i32 %v.104, i32 2, !dbg !11
  %v.115 = insertelement <8 x i32> %v.114, i32 8388608, i32 3, !dbg !11
  %v.116 = insertelement <8 x i32> %v.115, i32 16, i32 4, !dbg !11
  %v.117 = insertelement <8 x i32> %v.116, i32 %v.105, i32 5, !dbg !11
  %v.118 = insertelement <8 x i32> %v.117, i32 0, i32 6, !dbg !11
  %v.119 = insertelement <8 x i32> %v.118, i32 0, i32 7, !dbg !11
  call void @llvm.amdgcn.tensor.load.to.lds.d2(<4 x i32> %v.111, <8 x i32> %v.119, i32 0), !dbg !11
  %v.120 = icmp ult i32 0, %v.8, !dbg !11
  %v.121 = and i1 %v.84, %v.120, !dbg !11
  %v.122 = select i1 %v.121, i32 %v.91, i32 0, !dbg !11
  %v.123 = call i32 @llvm.umin.i32(i32 %v.8, i32 4), !dbg !11
  %v.124 = select i1 %v.120, i32 %v.123, i32 0, !dbg !11
  %v.125 = ptrtoint ptr addrspace(1) %b_scales to i64, !dbg !11
  %v.126 = mul i64 %v.96, %b_scales_stride0, !dbg !11
  %v.127 = add i64 %v.125, %v.126, !dbg !11
  %v.128 = and i64 %v.127, 144115188075855871, !dbg !11
  %v.129 = or i64 %v.128, -9223372036854775808, !dbg !11
  %v.130 = bitcast i64 %v.129 to <2 x i32>, !dbg !11
  %v.131 = add i32 %v.65, 9344, !dbg !11
  %v.132 = shl i32 %v.124, 16, !dbg !11
  %v.133 = shl i32 %v.122, 16, !dbg !11
  %v.134 = trunc i64 %b_scales_stride0 to i32, !dbg !11
  %v.135 = extractelement <2 x i32> %v.130, i32 0, !dbg !11
  %v.136 = extractelement <2 x i32> %v.130, i32 1, !dbg !11
  %v.137 = insertelement <4 x i32> poison, i32 1, i32 0, !dbg !11
  %v.138 = insertelement <4 x i32> %v.137, i32 %v.131, i32 1, !dbg !11
  %v.139 = insertelement <4 x i32> %v.138, i32 %v.135, i32 2, !dbg !11
  %v.140 = insertelement <4 x i32> %v.139, i32 %v.136, i32 3, !dbg !11
  %v.141 = insertelement <8 x i32> poison, i32 0, i32 0, !dbg !11
  %v.142 = insertelement <8 x i32> %v.141, i32 %v.132, i32 1, !dbg !11
  %v.143 = insertelement <8 x i32> %v.142, i32 %v.133, i32 2, !dbg !11
  %v.144 = insertelement <8 x i32> %v.143, i32 262144, i32 3, !dbg !11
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
  %v.152 = phi i32 [0, %then.150], [%v.399, %after.285]
  %v.153 = phi i32 [0, %then.150], [%v.288, %after.285]
  %v.154 = phi i32 [9472, %then.150], [%v.287, %after.285]
  %v.155 = phi <8 x float> [zeroinitializer, %then.150], [%v.332, %after.285]
  %v.156 = phi <8 x float> [zeroinitializer, %then.150], [%v.394, %after.285]
  %v.157 = add i32 %v.152, 128, !dbg !12
  %v.158 = ashr i32 %v.157, 5, !dbg !10
  %v.159 = sub i32 %a_size1, %v.152, !dbg !12
  %v.160 = add i32 %v.159, -1, !dbg !12
  %v.161 = lshr i32 %v.160, 7, !dbg !12
  %v.162 = add i32 %v.161, 1, !dbg !12
  %v.163 = add i32 %a_size1, -128, !dbg !12
  %v.164 = sub i32 %v.163, %v.157, !dbg !12
  %v.165 = icmp sge i32 %v.157, 0, !dbg !12
  %v.166 = ashr i32 %v.164, 7, !dbg !12
  %v.167 = add i32 %v.166, 1, !dbg !12
  %v.168 = select i1 %v.165, i32 %v.167, i32 1, !dbg !12
  %v.169 = call i32 @llvm.smin.i32(i32 %v.162, i32 %v.168), !dbg !12
  %v.170 = add i32 %v.4, -3, !dbg !12
  %v.171 = sub i32 %v.170, %v.158, !dbg !12
  %v.172 = icmp sge i32 %v.158, 0, !dbg !12
  %v.173 = ashr i32 %v.171, 2, !dbg !12
  %v.174 = add i32 %v.173, 1, !dbg !12
  %v.175 = select i1 %v.172, i32 %v.174, i32 1, !dbg !12
  %v.176 = call i32 @llvm.smin.i32(i32 %v.169, i32 %v.175), !dbg !12
  %v.177 = add i32 %b_size1, -128, !dbg !12
  %v.178 = sub i32 %v.177, %v.157, !dbg !12
  %v.179 = ashr i32 %v.178, 7, !dbg !12
  %v.180 = add i32 %v.179, 1, !dbg !12
  %v.181 = select i1 %v.165, i32 %v.180, i32 1, !dbg !12
  %v.182 = call i32 @llvm.smin.i32(i32 %v.176, i32 %v.181), !dbg !12
  %v.183 = add i32 %v.7, -3, !dbg !12
  %v.184 = sub i32 %v.183, %v.158, !dbg !12
  %v.185 = ashr i32 %v.184, 2, !dbg !12
  %v.186 = add i32 %v.185, 1, !dbg !12
  %v.187 = select i1 %v.172, i32 %v.186, i32 1, !dbg !12
  %v.188 = call i32 @llvm.smin.i32(i32 %v.182, i32 %v.187), !dbg !12
  %v.189 = call i32 @llvm.smax.i32(i32 %v.188, i32 1), !dbg !12
  %v.190 = icmp ult i32 %v.157, %a_size1, !dbg !10
  %v.191 = and i1 %v.13, %v.190, !dbg !10
  %v.192 = select i1 %v.191, i32 %v.22, i32 0, !dbg !10
  %v.193 = sub i32 %a_size1, %v.157, !dbg !10
  %v.194 = call i32 @llvm.umin.i32(i32 %v.193, i32 128), !dbg !10
  %v.195 = select i1 %v.190, i32 %v.194, i32 0, !dbg !10
  %v.196 = sext i32 %v.157 to i64, !dbg !10
  %v.197 = add i64 %v.28, %v.196, !dbg !10
  %v.198 = add i64 %v.26, %v.197, !dbg !10
  %v.199 = and i64 %v.198, 144115188075855871, !dbg !10
  %v.200 = or i64 %v.199, -9223372036854775808, !dbg !10
  %v.201 = shl i32 %v.195, 16, !dbg !10
  %v.202 = shl i32 %v.192, 16, !dbg !10
  %v.203 = insertelement <8 x i32> poison, i32 118489088, i32 0, !dbg !10
  %v.204 = insertelement <8 x i32> %v.203, i32 %v.201, i32 1, !dbg !10
  %v.205 = insertelement <8 x i32> %v.204, i32 %v.202, i32 2, !dbg !10
  %v.206 = insertelement <8 x i32> %v.205, i32 8388608, i32 3, !dbg !10
  %v.207 = insertelement <8 x i32> %v.206, i32 16, i32 4, !dbg !10
  %v.208 = insertelement <8 x i32> %v.207, i32 %v.38, i32 5, !dbg !10
  %v.209 = insertelement <8 x i32> %v.208, i32 0, i32 6, !dbg !10
  %v.210 = insertelement <8 x i32> %v.209, i32 0, i32 7, !dbg !10
  %v.211 = icmp ult i32 %v.158, %v.5, !dbg !10
  %v.212 = and i1 %v.13, %v.211, !dbg !10
  %v.213 = select i1 %v.212, i32 %v.22, i32 0, !dbg !10
  %v.214 = sub i32 %v.5, %v.158, !dbg !10
  %v.215 = call i32 @llvm.umin.i32(i32 %v.214, i32 4), !dbg !10
  %v.216 = select i1 %v.211, i32 %v.215, i32 0, !dbg !10
  %v.217 = sext i32 %v.158 to i64, !dbg !10
  %v.218 = add i64 %v.59, %v.217, !dbg !10
  %v.219 = add i64 %v.58, %v.218, !dbg !10
  %v.220 = and i64 %v.219, 144115188075855871, !dbg !10
  %v.221 = or i64 %v.220, -9223372036854775808, !dbg !10
  %v.222 = shl i32 %v.216, 16, !dbg !10
  %v.223 = shl i32 %v.213, 16, !dbg !10
  %v.224 = insertelement <8 x i32> poison, i32 0, i32 0, !dbg !10
  %v.225 = insertelement <8 x i32> %v.224, i32 %v.222, i32 1, !dbg !10
  %v.226 = insertelement <8 x i32> %v.225, i32 %v.223, i32 2, !dbg !10
  %v.227 = insertelement <8 x i32> %v.226, i32 262144, i32 3, !dbg !10
  %v.228 = insertelement <8 x i32> %v.227, i32 16, i32 4, !dbg !10
  %v.229 = insertelement <8 x i32> %v.228, i32 %v.69, i32 5, !dbg !10
  %v.230 = insertelement <8 x i32> %v.229, i32 0, i32 6, !dbg !10
  %v.231 = insertelement <8 x i32> %v.230, i32 0, i32 7, !dbg !10
  %v.232 = icmp ult i32 %v.157, %b_size1, !dbg !11
  %v.233 = and i1 %v.84, %v.232, !dbg !11
  %v.234 = select i1 %v.233, i32 %v.91, i32 0, !dbg !11
  %v.235 = sub i32 %b_size1, %v.157, !dbg !11
  %v.236 = call i32 @llvm.umin.i32(i32 %v.235, i32 128), !dbg !11
  %v.237 = select i1 %v.232, i32 %v.236, i32 0, !dbg !11
  %v.238 = add i64 %v.97, %v.196, !dbg !11
  %v.239 = add i64 %v.95, %v.238, !dbg !11
  %v.240 = and i64 %v.239, 144115188075855871, !dbg !11
  %v.241 = or i64 %v.240, -9223372036854775808, !dbg !11
  %v.242 = shl i32 %v.237, 16, !dbg !11
  %v.243 = shl i32 %v.234, 16, !dbg !11
  %v.244 = insertelement <8 x i32> poison, i32 118489088, i32 0, !dbg !11
  %v.245 = insertelement <8 x i32> %v.244, i32 %v.242, i32 1, !dbg !11
  %v.246 = insertelement <8 x i32> %v.245, i32 %v.243, i32 2, !dbg !11
  %v.247 = insertelement <8 x i32> %v.246, i32 8388608, i32 3, !dbg !11
  %v.248 = insertelement <8 x i32> %v.247, i32 16, i32 4, !dbg !11
  %v.249 = insertelement <8 x i32> %v.248, i32 %v.105, i32 5, !dbg !11
  %v.250 = insertelement <8 x i32> %v.249, i32 0, i32 6, !dbg !11
  %v.251 = insertelement <8 x i32> %v.250, i32 0, i32 7, !dbg !11
  %v.252 = icmp ult i32 %v.158, %v.8, !dbg !11
  %v.253 = and i1 %v.84, %v.252, !dbg !11
  %v.254 = select i1 %v.253, i32 %v.91, i32 0, !dbg !11
  %v.255 = sub i32 %v.8, %v.158, !dbg !11
  %v.256 = call i32 @llvm.umin.i32(i32 %v.255, i32 4), !dbg !11
  %v.257 = select i1 %v.252, i32 %v.256, i32 0, !dbg !11
  %v.258 = add i64 %v.126, %v.217, !dbg !11
  %v.259 = add i64 %v.125, %v.258, !dbg !11
  %v.260 = and i64 %v.259, 144115188075855871, !dbg !11
  %v.261 = or i64 %v.260, -9223372036854775808, !dbg !11
  %v.262 = shl i32 %v.257, 16, !dbg !11
  %v.263 = shl i32 %v.254, 16, !dbg !11
  %v.264 = insertelement <8 x i32> poison, i32 0, i32 0, !dbg !11
  %v.265 = insertelement <8 x i32> %v.264, i32 %v.262, i32 1, !dbg !11
  %v.266 = insertelement <8 x i32> %v.265, i32 %v.263, i32 2, !dbg !11
  %v.267 = insertelement <8 x i32> %v.266, i32 262144, i32 3, !dbg !11
  %v.268 = insertelement <8 x i32> %v.267, i32 16, i32 4, !dbg !11
  %v.269 = insertelement <8 x i32> %v.268, i32 %v.134, i32 5, !dbg !11
  %v.270 = insertelement <8 x i32> %v.269, i32 0, i32 6, !dbg !11
  %v.271 = insertelement <8 x i32> %v.270, i32 0, i32 7, !dbg !11
  %v.272 = and i32 %v.1, 15, !dbg !10
  %v.273 = mul i32 %v.272, 144, !dbg !10
  %v.274 = lshr i32 %v.1, 4, !dbg !10
  %v.275 = and i32 %v.274, 1, !dbg !10
  %v.276 = shl i32 %v.275, 4, !dbg !10
  %v.277 = add i32 %v.273, %v.276, !dbg !10
  %v.278 = lshr i32 %v.1, 5, !dbg !10
  %v.279 = and i32 %v.278, 1, !dbg !10
  %v.280 = mul i32 %v.279, 2304, !dbg !10
  %v.281 = add i32 %v.277, %v.280, !dbg !10
  %v.282 = shl i32 %v.272, 2, !dbg !10
  %v.283 = shl i32 %v.279, 6, !dbg !10
  %v.284 = add i32 %v.282, %v.283, !dbg !10
  br label %loop.285
loop.285:
  %v.286 = phi i32 [0, %loop.151], [%v.395, %loop.285]
  %v.287 = phi i32 [%v.153, %loop.151], [%v.288, %loop.285]
  %v.288 = phi i32 [%v.154, %loop.151], [%v.287, %loop.285]
  %v.289 = phi <8 x float> [%v.155, %loop.151], [%v.332, %loop.285]
  %v.290 = phi <8 x float> [%v.156, %loop.151], [%v.394, %loop.285]
  call void @llvm.amdgcn.s.wait.tensorcnt(i16 0), !dbg !12
  call void @llvm.amdgcn.s.wait.dscnt(i16 0), !dbg !12
  fence syncscope("workgroup") release, !mmra !13, !dbg !12
  call void @llvm.amdgcn.s.barrier(), !dbg !12
  fence syncscope("workgroup") acquire, !mmra !13, !dbg !12
  call void @llvm.experimental.noalias.scope.decl(metadata !16), !dbg !12
  %v.291 = add i32 %v.284, %v.287, !dbg !10
  %v.292 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.291, !dbg !10
  %v.293 = getelementptr i8, ptr addrspace(3) %v.292, i32 4608, !dbg !10
  %v.294 = load i32, ptr addrspace(3) %v.293, align 4, !noalias !16, !dbg !10
  %v.295 = add i32 %v.282, %v.287, !dbg !11
  %v.296 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.295, !dbg !11
  %v.297 = getelementptr i8, ptr addrspace(3) %v.296, i32 9344, !dbg !11
  %v.298 = load i32, ptr addrspace(3) %v.297, align 4, !noalias !16, !dbg !11
  %v.299 = add i32 %v.281, %v.287, !dbg !10
  %v.300 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.299, !dbg !10
  %v.301 = getelementptr i8, ptr addrspace(3) %v.300, i32 96, !dbg !10
  %v.302 = load <4 x i32>, ptr addrspace(3) %v.301, align 16, !noalias !16, !dbg !10
  %v.303 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.299, !dbg !10
  %v.304 = getelementptr i8, ptr addrspace(3) %v.303, i32 64, !dbg !10
  %v.305 = load <4 x i32>, ptr addrspace(3) %v.304, align 16, !noalias !16, !dbg !10
  %v.306 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.299, !dbg !10
  %v.307 = getelementptr i8, ptr addrspace(3) %v.306, i32 32, !dbg !10
  %v.308 = load <4 x i32>, ptr addrspace(3) %v.307, align 16, !noalias !16, !dbg !10
  %v.309 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.299, !dbg !10
  %v.310 = load <4 x i32>, ptr addrspace(3) %v.309, align 16, !noalias !16, !dbg !10
  %v.311 = add i32 %v.277, %v.287, !dbg !11
  %v.312 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.311, !dbg !11
  %v.313 = getelementptr i8, ptr addrspace(3) %v.312, i32 4832, !dbg !11
  %v.314 = load <4 x i32>, ptr addrspace(3) %v.313, align 16, !noalias !16, !dbg !11
  %v.315 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.311, !dbg !11
  %v.316 = getelementptr i8, ptr addrspace(3) %v.315, i32 4800, !dbg !11
  %v.317 = load <4 x i32>, ptr addrspace(3) %v.316, align 16, !noalias !16, !dbg !11
  %v.318 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.311, !dbg !11
  %v.319 = getelementptr i8, ptr addrspace(3) %v.318, i32 4768, !dbg !11
  %v.320 = load <4 x i32>, ptr addrspace(3) %v.319, align 16, !noalias !16, !dbg !11
  %v.321 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.311, !dbg !11
  %v.322 = getelementptr i8, ptr addrspace(3) %v.321, i32 4736, !dbg !11
  %v.323 = load <4 x i32>, ptr addrspace(3) %v.322, align 16, !noalias !16, !dbg !11
  call void @llvm.amdgcn.sched.barrier(i32 0)
  %v.324 = shufflevector <4 x i32> %v.323, <4 x i32> %v.320, <8 x i32> <i32 0, i32 1, i32 2, i32 3, i32 4, i32 5, i32 6, i32 7>, !dbg !17
  %v.325 = shufflevector <4 x i32> %v.317, <4 x i32> %v.314, <8 x i32> <i32 0, i32 1, i32 2, i32 3, i32 4, i32 5, i32 6, i32 7>, !dbg !17
  %v.326 = shufflevector <8 x i32> %v.324, <8 x i32> %v.325, <16 x i32> <i32 0, i32 1, i32 2, i32 3, i32 4, i32 5, i32 6, i32 7, i32 8, i32 9, i32 10, i32 11, i32 12, i32 13, i32 14, i32 15>, !dbg !17
  %v.327 = shufflevector <4 x i32> %v.310, <4 x i32> %v.308, <8 x i32> <i32 0, i32 1, i32 2, i32 3, i32 4, i32 5, i32 6, i32 7>, !dbg !17
  %v.328 = shufflevector <4 x i32> %v.305, <4 x i32> %v.302, <8 x i32> <i32 0, i32 1, i32 2, i32 3, i32 4, i32 5, i32 6, i32 7>, !dbg !17
  %v.329 = shufflevector <8 x i32> %v.327, <8 x i32> %v.328, <16 x i32> <i32 0, i32 1, i32 2, i32 3, i32 4, i32 5, i32 6, i32 7, i32 8, i32 9, i32 10, i32 11, i32 12, i32 13, i32 14, i32 15>, !dbg !17
  %v.330 = call i32 asm "", "=v,0"(i32 %v.298) nounwind memory(none), !dbg !17
  %v.331 = call i32 asm "", "=v,0"(i32 %v.294) nounwind memory(none), !dbg !17
  %v.332 = call <8 x float> @llvm.amdgcn.wmma.scale.f32.16x16x128.f8f6f4.v8f32.v16i32.v16i32(i32 0, <16 x i32> %v.326, i32 0, <16 x i32> %v.329, i16 0, <8 x float> %v.289, i32 0, i32 0, i32 %v.330, i32 0, i32 0, i32 %v.331, i1 false, i1 false), !dbg !17
  call void @llvm.amdgcn.sched.barrier(i32 0)
  %v.333 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.295, !dbg !11
  %v.334 = getelementptr i8, ptr addrspace(3) %v.333, i32 9408, !dbg !11
  %v.335 = load i32, ptr addrspace(3) %v.334, align 4, !noalias !16, !dbg !11
  %v.336 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.311, !dbg !11
  %v.337 = getelementptr i8, ptr addrspace(3) %v.336, i32 7136, !dbg !11
  %v.338 = load <4 x i32>, ptr addrspace(3) %v.337, align 16, !noalias !16, !dbg !11
  %v.339 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.311, !dbg !11
  %v.340 = getelementptr i8, ptr addrspace(3) %v.339, i32 7104, !dbg !11
  %v.341 = load <4 x i32>, ptr addrspace(3) %v.340, align 16, !noalias !16, !dbg !11
  %v.342 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.311, !dbg !11
  %v.343 = getelementptr i8, ptr addrspace(3) %v.342, i32 7072, !dbg !11
  %v.344 = load <4 x i32>, ptr addrspace(3) %v.343, align 16, !noalias !16, !dbg !11
  %v.345 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.311, !dbg !11
  %v.346 = getelementptr i8, ptr addrspace(3) %v.345, i32 7040, !dbg !11
  %v.347 = load <4 x i32>, ptr addrspace(3) %v.346, align 16, !noalias !16, !dbg !11
  %v.348 = add i32 %v.33, %v.288, !dbg !10
  %v.349 = add i32 %v.34, %v.348, !dbg !10
  %v.350 = zext i32 %v.286 to i64, !dbg !10
  %v.351 = shl i64 %v.350, 7, !dbg !10
  %v.352 = add i64 %v.200, %v.351, !dbg !10
  %v.353 = bitcast i64 %v.352 to <2 x i32>, !dbg !10
  %v.354 = extractelement <2 x i32> %v.353, i32 0, !dbg !10
  %v.355 = extractelement <2 x i32> %v.353, i32 1, !dbg !10
  %v.356 = insertelement <4 x i32> poison, i32 1, i32 0, !dbg !10
  %v.357 = insertelement <4 x i32> %v.356, i32 %v.349, i32 1, !dbg !10
  %v.358 = insertelement <4 x i32> %v.357, i32 %v.354, i32 2, !dbg !10
  %v.359 = insertelement <4 x i32> %v.358, i32 %v.355, i32 3, !dbg !10
  call void @llvm.amdgcn.tensor.load.to.lds.d2(<4 x i32> %v.359, <8 x i32> %v.210, i32 0), !alias.scope !16, !dbg !10
  %v.360 = add i32 %v.64, %v.288, !dbg !10
  %v.361 = add i32 %v.34, %v.360, !dbg !10
  %v.362 = add i32 %v.361, 4608, !dbg !10
  %v.363 = shl i64 %v.350, 2, !dbg !10
  %v.364 = add i64 %v.221, %v.363, !dbg !10
  %v.365 = bitcast i64 %v.364 to <2 x i32>, !dbg !10
  %v.366 = extractelement <2 x i32> %v.365, i32 0, !dbg !10
  %v.367 = extractelement <2 x i32> %v.365, i32 1, !dbg !10
  %v.368 = insertelement <4 x i32> poison, i32 1, i32 0, !dbg !10
  %v.369 = insertelement <4 x i32> %v.368, i32 %v.362, i32 1, !dbg !10
  %v.370 = insertelement <4 x i32> %v.369, i32 %v.366, i32 2, !dbg !10
  %v.371 = insertelement <4 x i32> %v.370, i32 %v.367, i32 3, !dbg !10
  call void @llvm.amdgcn.tensor.load.to.lds.d2(<4 x i32> %v.371, <8 x i32> %v.231, i32 0), !alias.scope !16, !dbg !10
  %v.372 = add i32 %v.349, 4736, !dbg !11
  %v.373 = add i64 %v.241, %v.351, !dbg !11
  %v.374 = bitcast i64 %v.373 to <2 x i32>, !dbg !11
  %v.375 = extractelement <2 x i32> %v.374, i32 0, !dbg !11
  %v.376 = extractelement <2 x i32> %v.374, i32 1, !dbg !11
  %v.377 = insertelement <4 x i32> poison, i32 1, i32 0, !dbg !11
  %v.378 = insertelement <4 x i32> %v.377, i32 %v.372, i32 1, !dbg !11
  %v.379 = insertelement <4 x i32> %v.378, i32 %v.375, i32 2, !dbg !11
  %v.380 = insertelement <4 x i32> %v.379, i32 %v.376, i32 3, !dbg !11
  call void @llvm.amdgcn.tensor.load.to.lds.d2(<4 x i32> %v.380, <8 x i32> %v.251, i32 0), !alias.scope !16, !dbg !11
  %v.381 = add i32 %v.361, 9344, !dbg !11
  %v.382 = add i64 %v.261, %v.363, !dbg !11
  %v.383 = bitcast i64 %v.382 to <2 x i32>, !dbg !11
  %v.384 = extractelement <2 x i32> %v.383, i32 0, !dbg !11
  %v.385 = extractelement <2 x i32> %v.383, i32 1, !dbg !11
  %v.386 = insertelement <4 x i32> poison, i32 1, i32 0, !dbg !11
  %v.387 = insertelement <4 x i32> %v.386, i32 %v.381, i32 1, !dbg !11
  %v.388 = insertelement <4 x i32> %v.387, i32 %v.384, i32 2, !dbg !11
  %v.389 = insertelement <4 x i32> %v.388, i32 %v.385, i32 3, !dbg !11
  call void @llvm.amdgcn.tensor.load.to.lds.d2(<4 x i32> %v.389, <8 x i32> %v.271, i32 0), !alias.scope !16, !dbg !11
  call void @llvm.amdgcn.sched.barrier(i32 0)
  call void @llvm.amdgcn.sched.barrier(i32 0)
  %v.390 = shufflevector <4 x i32> %v.347, <4 x i32> %v.344, <8 x i32> <i32 0, i32 1, i32 2, i32 3, i32 4, i32 5, i32 6, i32 7>, !dbg !17
  %v.391 = shufflevector <4 x i32> %v.341, <4 x i32> %v.338, <8 x i32> <i32 0, i32 1, i32 2, i32 3, i32 4, i32 5, i32 6, i32 7>, !dbg !17
  %v.392 = shufflevector <8 x i32> %v.390, <8 x i32> %v.391, <16 x i32> <i32 0, i32 1, i32 2, i32 3, i32 4, i32 5, i32 6, i32 7, i32 8, i32 9, i32 10, i32 11, i32 12, i32 13, i32 14, i32 15>, !dbg !17
  %v.393 = call i32 asm "", "=v,0"(i32 %v.335) nounwind memory(none), !dbg !17
  %v.394 = call <8 x float> @llvm.amdgcn.wmma.scale.f32.16x16x128.f8f6f4.v8f32.v16i32.v16i32(i32 0, <16 x i32> %v.392, i32 0, <16 x i32> %v.329, i16 0, <8 x float> %v.290, i32 0, i32 0, i32 %v.393, i32 0, i32 0, i32 %v.331, i1 false, i1 false), !dbg !17
  call void @llvm.amdgcn.sched.barrier(i32 0)
  %v.395 = add i32 %v.286, 1, !dbg !12
  %v.396 = icmp slt i32 %v.395, %v.189, !dbg !12
  br i1 %v.396, label %loop.285, label %after.285, !dbg !12
after.285:
  %v.397 = icmp slt i32 %v.189, %v.162, !dbg !12
  %v.398 = shl i32 %v.189, 7, !dbg !12
  %v.399 = add i32 %v.152, %v.398, !dbg !12
  br i1 %v.397, label %loop.151, label %after.151, !dbg !12
after.151:
  br label %after.150
after.150:
  %v.400 = phi i32 [%v.288, %after.151], [0, %entry.0]
  %v.401 = phi i32 [%v.287, %after.151], [9472, %entry.0]
  %v.402 = phi <8 x float> [%v.332, %after.151], [zeroinitializer, %entry.0]
  %v.403 = phi <8 x float> [%v.394, %after.151], [zeroinitializer, %entry.0]
  call void @llvm.amdgcn.s.wait.tensorcnt(i16 0), !dbg !12
  %v.404 = icmp ult i32 %v.10, %c_size0, !dbg !18
  %v.405 = icmp ult i32 %v.12, %c_size1, !dbg !18
  %v.406 = and i1 %v.404, %v.405, !dbg !18
  %v.407 = and i32 %v.1, 15, !dbg !18
  %v.408 = lshr i32 %v.1, 5, !dbg !18
  %v.409 = and i32 %v.408, 1, !dbg !18
  %v.410 = shl i32 %v.409, 4, !dbg !18
  %v.411 = add i32 %v.407, %v.410, !dbg !18
  %v.412 = lshr i32 %v.1, 4, !dbg !18
  %v.413 = and i32 %v.412, 1, !dbg !18
  %v.414 = shl i32 %v.413, 3, !dbg !18
  %v.415 = shufflevector <8 x float> %v.402, <8 x float> poison, <4 x i32> <i32 0, i32 1, i32 2, i32 3>, !dbg !18
  %v.416 = shufflevector <8 x float> %v.402, <8 x float> poison, <4 x i32> <i32 4, i32 5, i32 6, i32 7>, !dbg !18
  %v.417 = shufflevector <8 x float> %v.403, <8 x float> poison, <4 x i32> <i32 0, i32 1, i32 2, i32 3>, !dbg !18
  %v.418 = shufflevector <8 x float> %v.403, <8 x float> poison, <4 x i32> <i32 4, i32 5, i32 6, i32 7>, !dbg !18
  %v.419 = bitcast <4 x float> %v.415 to <4 x i32>, !dbg !18
  %v.420 = trunc i64 %c_stride0 to i32, !dbg !18
  %v.421 = mul i32 %v.411, %v.420, !dbg !18
  %v.422 = shl i32 %v.414, 2, !dbg !18
  %v.423 = add i32 %v.421, %v.422, !dbg !18
  %v.424 = mul i32 %v.10, %v.420, !dbg !18
  %v.425 = shl i32 %v.12, 2, !dbg !18
  %v.426 = add i32 %v.424, %v.425, !dbg !18
  %v.427 = add i32 %v.426, %v.423, !dbg !18
  %v.428 = select i1 %v.406, i32 -2147483648, i32 0, !dbg !18
  %v.429 = zext i32 %v.428 to i64, !dbg !18
  %v.430 = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %c, i16 0, i64 %v.429, i32 0), !dbg !18
  call void @llvm.amdgcn.raw.ptr.buffer.store.v4i32(<4 x i32> %v.419, ptr addrspace(8) %v.430, i32 %v.427, i32 0, i32 0), !dbg !18
  %v.431 = bitcast <4 x float> %v.416 to <4 x i32>, !dbg !18
  %v.432 = add i32 %v.427, 16, !dbg !18
  call void @llvm.amdgcn.raw.ptr.buffer.store.v4i32(<4 x i32> %v.431, ptr addrspace(8) %v.430, i32 %v.432, i32 0, i32 0), !dbg !18
  %v.433 = bitcast <4 x float> %v.417 to <4 x i32>, !dbg !18
  %v.434 = add i32 %v.427, 64, !dbg !18
  call void @llvm.amdgcn.raw.ptr.buffer.store.v4i32(<4 x i32> %v.433, ptr addrspace(8) %v.430, i32 %v.434, i32 0, i32 0), !dbg !18
  %v.435 = bitcast <4 x float> %v.418 to <4 x i32>, !dbg !18
  %v.436 = add i32 %v.427, 80, !dbg !18
  call void @llvm.amdgcn.raw.ptr.buffer.store.v4i32(<4 x i32> %v.435, ptr addrspace(8) %v.430, i32 %v.436, i32 0, i32 0), !dbg !18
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
