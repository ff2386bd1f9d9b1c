; atom for gfx1250
target triple = "amdgcn-amd-amdhsa"

@__lds = internal addrspace(3) global [2560 x i8] undef, align 16

define protected amdgpu_kernel void @atom(ptr addrspace(1) %a, i32 %a_size0, i32 %a_size1, i64 %a_stride0, i64 %a_stride1, ptr addrspace(1) %b, i32 %b_size0, i32 %b_size1, i64 %b_stride0, i64 %b_stride1, ptr addrspace(1) %d, i32 %d_size0, i32 %d_size1, i64 %d_stride0, i64 %d_stride1) #0 !dbg !4 {
entry.0:
  %v.1 = call i32 @llvm.amdgcn.workitem.id.x()
  %v.2 = call i32 @llvm.amdgcn.readfirstlane.i32(i32 %v.1)
  %v.3 = icmp ult i32 0, %a_size0, !dbg !7
  %v.4 = icmp ult i32 0, %a_size1, !dbg !7
  %v.5 = and i1 %v.3, %v.4, !dbg !7
  %v.6 = lshr i32 %v.2, 5, !dbg !7
  %v.7 = shl i32 %v.6, 4, !dbg !7
  %v.8 = sub i32 %a_size0, %v.7, !dbg !7
  %v.9 = call i32 @llvm.umin.i32(i32 %v.8, i32 16), !dbg !7
  %v.10 = icmp ult i32 %v.7, %a_size0, !dbg !7
  %v.11 = select i1 %v.10, i32 %v.9, i32 0, !dbg !7
  %v.12 = select i1 %v.5, i32 %v.11, i32 0, !dbg !7
  %v.13 = call i32 @llvm.umin.i32(i32 %a_size1, i32 32), !dbg !7
  %v.14 = select i1 %v.4, i32 %v.13, i32 0, !dbg !7
  %v.15 = shl i32 %v.14, 1, !dbg !7
  %v.16 = ptrtoint ptr addrspace(1) %a to i64, !dbg !7
  %v.17 = sext i32 %v.7 to i64, !dbg !7
  %v.18 = mul i64 %v.17, %a_stride0, !dbg !7
  %v.19 = add i64 %v.16, %v.18, !dbg !7
  %v.20 = and i64 %v.19, 144115188075855871, !dbg !7
  %v.21 = or i64 %v.20, -9223372036854775808, !dbg !7
  %v.22 = bitcast i64 %v.21 to <2 x i32>, !dbg !7
  %v.23 = mul i32 %v.7, 80, !dbg !7
  %v.24 = ptrtoint ptr addrspace(3) @__lds to i32, !dbg !7
  %v.25 = add i32 %v.24, %v.23, !dbg !7
  %v.26 = shl i32 %v.15, 16, !dbg !7
  %v.27 = shl i32 %v.12, 16, !dbg !7
  %v.28 = trunc i64 %a_stride0 to i32, !dbg !7
  %v.29 = extractelement <2 x i32> %v.22, i32 0, !dbg !7
  %v.30 = extractelement <2 x i32> %v.22, i32 1, !dbg !7
  %v.31 = insertelement <4 x i32> poison, i32 1, i32 0, !dbg !7
  %v.32 = insertelement <4 x i32> %v.31, i32 %v.25, i32 1, !dbg !7
  %v.33 = insertelement <4 x i32> %v.32, i32 %v.29, i32 2, !dbg !7
  %v.34 = insertelement <4 x i32> %v.33, i32 %v.30, i32 3, !dbg !7
  %v.35 = insertelement <8 x i32> poison, i32 114294784, i32 0, !dbg !7
  %v.36 = insertelement <8 x i32> %v.35, i32 %v.26, i32 1, !dbg !7
  %v.37 = insertelement <8 x i32> %v.36, i32 %v.27, i32 2, !dbg !7
  %v.38 = insertelement <8 x i32> %v.37, i32 4194304, i32 3, !dbg !7
  %v.39 = insertelement <8 x i32> %v.38, i32 16, i32 4, !dbg !7
  %v.40 = insertelement <8 x i32> %v.39, i32 %v.28, i32 5, !dbg !7
  %v.41 = insertelement <8 x i32> %v.40, i32 0, i32 6, !dbg !7
  %v.42 = insertelement <8 x i32> %v.41, i32 0, i32 7, !dbg !7
  call void @llvm.amdgcn.tensor.load.to.lds.d2(<4 x i32> %v.34, <8 x i32> %v.42, i32 0), !dbg !7
  %v.43 = icmp ult i32 0, %b_size0, !dbg !8
  %v.44 = icmp ult i32 0, %b_size1, !dbg !8
  %v.45 = and i1 %v.43, %v.44, !dbg !8
  %v.46 = sub i32 %b_size0, %v.7, !dbg !8
  %v.47 = call i32 @llvm.umin.i32(i32 %v.46, i32 16), !dbg !8
  %v.48 = icmp ult i32 %v.7, %b_size0, !dbg !8
  %v.49 = select i1 %v.48, i32 %v.47, i32 0, !dbg !8
  %v.50 = select i1 %v.45, i32 %v.49, i32 0, !dbg !8
  %v.51 = call i32 @llvm.umin.i32(i32 %b_size1, i32 32), !dbg !8
  %v.52 = select i1 %v.44, i32 %v.51, i32 0, !dbg !8
  %v.53 = shl i32 %v.52, 1, !dbg !8
  %v.54 = ptrtoint ptr addrspace(1) %b to i64, !dbg !8
  %v.55 = mul i64 %v.17, %b_stride0, !dbg !8
  %v.56 = add i64 %v.54, %v.55, !dbg !8
  %v.57 = and i64 %v.56, 144115188075855871, !dbg !8
  %v.58 = or i64 %v.57, -9223372036854775808, !dbg !8
  %v.59 = bitcast i64 %v.58 to <2 x i32>, !dbg !8
  %v.60 = add i32 %v.25, 1280, !dbg !8
  %v.61 = shl i32 %v.53, 16, !dbg !8
  %v.62 = shl i32 %v.50, 16, !dbg !8
  %v.63 = trunc i64 %b_stride0 to i32, !dbg !8
  %v.64 = extractelement <2 x i32> %v.59, i32 0, !dbg !8
  %v.65 = extractelement <2 x i32> %v.59, i32 1, !dbg !8
  %v.66 = insertelement <4 x i32> poison, i32 1, i32 0, !dbg !8
  %v.67 = insertelement <4 x i32> %v.66, i32 %v.60, i32 1, !dbg !8
  %v.68 = insertelement <4 x i32> %v.67, i32 %v.64, i32 2, !dbg !8
  %v.69 = insertelement <4 x i32> %v.68, i32 %v.65, i32 3, !dbg !8
  %v.70 = insertelement <8 x i32> poison, i32 114294784, i32 0, !dbg !8
  %v.71 = insertelement <8 x i32> %v.70, i32 %v.61, i32 1, !dbg !8
  %v.72 = insertelement <8 x i32> %v.71, i32 %v.62, i32 2, !dbg !8
  %v.73 = insertelement <8 x i32> %v.72, i32 4194304, i32 3, !dbg !8
  %v.74 = insertelement <8 x i32> %v.73, i32 16, i32 4, !dbg !8
  %v.75 = insertelement <8 x i32> %v.74, i32 %v.63, i32 5, !dbg !8
  %v.76 = insertelement <8 x i32> %v.75, i32 0, i32 6, !dbg !8
  %v.77 = insertelement <8 x i32> %v.76, i32 0, i32 7, !dbg !8
  call void @llvm.amdgcn.tensor.load.to.lds.d2(<4 x i32> %v.69, <8 x i32> %v.77, i32 0), !dbg !8
  call void @llvm.amdgcn.s.wait.tensorcnt(i16 0), !dbg !7
  call void @llvm.amdgcn.s.wait.dscnt(i16 0), !dbg !7
  fence syncscope("workgroup") release, !mmra !9, !dbg !7
  call void @llvm.amdgcn.s.barrier(), !dbg !7
  fence syncscope("workgroup") acquire, !mmra !9, !dbg !7
  %v.78 = and i32 %v.1, 15, !dbg !7
  %v.79 = mul i32 %v.78, 80, !dbg !7
  %v.80 = lshr i32 %v.1, 4, !dbg !7
  %v.81 = and i32 %v.80, 1, !dbg !7
  %v.82 = shl i32 %v.81, 4, !dbg !7
  %v.83 = add i32 %v.79, %v.82, !dbg !7
  %v.84 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.83, !dbg !8
  %v.85 = getelementptr i8, ptr addrspace(3) %v.84, i32 1312, !dbg !8
  %v.86 = load <4 x i32>, ptr addrspace(3) %v.85, align 16, !dbg !8
  %v.87 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.83, !dbg !8
  %v.88 = getelementptr i8, ptr addrspace(3) %v.87, i32 1280, !dbg !8
  %v.89 = load <4 x i32>, ptr addrspace(3) %v.88, align 16, !dbg !8
  %v.90 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.83, !dbg !7
  %v.91 = getelementptr i8, ptr addrspace(3) %v.90, i32 32, !dbg !7
  %v.92 = load <4 x i32>, ptr addrspace(3) %v.91, align 16, !dbg !7
  %v.93 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.83, !dbg !7
  %v.94 = load <4 x i32>, ptr addrspace(3) %v.93, align 16, !dbg !7
  call void @llvm.amdgcn.sched.barrier(i32 0)
  %v.95 = shufflevector <4 x i32> %v.94, <4 x i32> %v.92, <8 x i32> <i32 0, i32 1, i32 2, i32 3, i32 4, i32 5, i32 6, i32 7>, !dbg !10
  %v.96 = bitcast <8 x i32> %v.95 to <16 x bfloat>, !dbg !10
  %v.97 = shufflevector <4 x i32> %v.89, <4 x i32> %v.86, <8 x i32> <i32 0, i32 1, i32 2, i32 3, i32 4, i32 5, i32 6, i32 7>, !dbg !10
  %v.98 = bitcast <8 x i32> %v.97 to <16 x bfloat>, !dbg !10
  %v.99 = call <8 x float> @llvm.amdgcn.wmma.f32.16x16x32.bf16.v8f32.v16bf16(i1 false, <16 x bfloat> %v.96, i1 false, <16 x bfloat> %v.98, i16 0, <8 x float> zeroinitializer, i1 false, i1 false), !dbg !10
  call void @llvm.amdgcn.sched.barrier(i32 0)
  call void @llvm.amdgcn.sched.barrier(i32 0)
  call void @llvm.amdgcn.s.wait.dscnt(i16 0), !dbg !11
  fence syncscope("workgroup") release, !mmra !9, !dbg !11
  call void @llvm.amdgcn.s.barrier(), !dbg !11
  fence syncscope("workgroup") acquire, !mmra !9, !dbg !11
  %v.100 = shl i32 %v.78, 2, !dbg !11
  %v.101 = shl i32 %v.81, 9, !dbg !11
  %v.102 = add i32 %v.100, %v.101, !dbg !11
  %v.103 = shl i32 %v.81, 6, !dbg !11
  %v.104 = xor i32 %v.102, %v.103, !dbg !11
  %v.105 = extractelement <8 x float> %v.99, i32 0, !dbg !11
  %v.106 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.104, !dbg !11
  %v.107 = bitcast float %v.105 to i32, !dbg !11
  store i32 %v.107, ptr addrspace(3) %v.106, align 4, !dbg !11
  %v.108 = extractelement <8 x float> %v.99, i32 1, !dbg !11
  %v.109 = xor i32 %v.104, 64, !dbg !11
  %v.110 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.109, !dbg !11
  %v.111 = bitcast float %v.108 to i32, !dbg !11
  store i32 %v.111, ptr addrspace(3) %v.110, align 4, !dbg !11
  %v.112 = extractelement <8 x float> %v.99, i32 2, !dbg !11
  %v.113 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.104, !dbg !11
  %v.114 = getelementptr i8, ptr addrspace(3) %v.113, i32 128, !dbg !11
  %v.115 = bitcast float %v.112 to i32, !dbg !11
  store i32 %v.115, ptr addrspace(3) %v.114, align 4, !dbg !11
  %v.116 = extractelement <8 x float> %v.99, i32 3, !dbg !11
  %v.117 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.109, !dbg !11
  %v.118 = getelementptr i8, ptr addrspace(3) %v.117, i32 128, !dbg !11
  %v.119 = bitcast float %v.116 to i32, !dbg !11
  store i32 %v.119, ptr addrspace(3) %v.118, align 4, !dbg !11
  %v.120 = extractelement <8 x float> %v.99, i32 4, !dbg !11
  %v.121 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.104, !dbg !11
  %v.122 = getelementptr i8, ptr addrspace(3) %v.121, i32 256, !dbg !11
  %v.123 = bitcast float %v.120 to i32, !dbg !11
  store i32 %v.123, ptr addrspace(3) %v.122, align 4, !dbg !11
  %v.124 = extractelement <8 x float> %v.99, i32 5, !dbg !11
  %v.125 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.109, !dbg !11
  %v.126 = getelementptr i8, ptr addrspace(3) %v.125, i32 256, !dbg !11
  %v.127 = bitcast float %v.124 to i32, !dbg !11
  store i32 %v.127, ptr addrspace(3) %v.126, align 4, !dbg !11
  %v.128 = extractelement <8 x float> %v.99, i32 6, !dbg !11
  %v.129 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.104, !dbg !11
  %v.130 = getelementptr i8, ptr addrspace(3) %v.129, i32 384, !dbg !11
  %v.131 = bitcast float %v.128 to i32, !dbg !11
  store i32 %v.131, ptr addrspace(3) %v.130, align 4, !dbg !11
  %v.132 = extractelement <8 x float> %v.99, i32 7, !dbg !11
  %v.133 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.109, !dbg !11
  %v.134 = getelementptr i8, ptr addrspace(3) %v.133, i32 384, !dbg !11
  %v.135 = bitcast float %v.132 to i32, !dbg !11
  store i32 %v.135, ptr addrspace(3) %v.134, align 4, !dbg !11
  call void @llvm.amdgcn.s.wait.dscnt(i16 0), !dbg !11
  fence syncscope("workgroup") release, !mmra !9, !dbg !11
  call void @llvm.amdgcn.s.barrier(), !dbg !11
  fence syncscope("workgroup") acquire, !mmra !9, !dbg !11
  %v.136 = and i32 %v.1, 31, !dbg !11
  %v.137 = shl i32 %v.136, 4, !dbg !11
  %v.138 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.137, !dbg !11
  %v.139 = load <4 x i32>, ptr addrspace(3) %v.138, align 16, !dbg !11
  %v.140 = xor i32 %v.137, 64, !dbg !11
  %v.141 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.140, !dbg !11
  %v.142 = getelementptr i8, ptr addrspace(3) %v.141, i32 512, !dbg !11
  %v.143 = load <4 x i32>, ptr addrspace(3) %v.142, align 16, !dbg !11
  %v.144 = icmp ult i32 0, %d_size0, !dbg !11
  %v.145 = icmp ult i32 0, %d_size1, !dbg !11
  %v.146 = and i1 %v.144, %v.145, !dbg !11
  %v.147 = lshr i32 %v.1, 2, !dbg !11
  %v.148 = and i32 %v.147, 7, !dbg !11
  %v.149 = and i32 %v.1, 3, !dbg !11
  %v.150 = shl i32 %v.149, 2, !dbg !11
  %v.151 = trunc i64 %d_stride0 to i32, !dbg !11
  %v.152 = mul i32 %v.148, %v.151, !dbg !11
  %v.153 = shl i32 %v.150, 2, !dbg !11
  %v.154 = add i32 %v.152, %v.153, !dbg !11
  %v.155 = select i1 %v.146, i32 -2147483648, i32 0, !dbg !11
  %v.156 = zext i32 %v.155 to i64, !dbg !11
  %v.157 = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %d, i16 0, i64 %v.156, i32 0), !dbg !11
  call void @llvm.amdgcn.raw.ptr.buffer.store.v4i32(<4 x i32> %v.139, ptr addrspace(8) %v.157, i32 %v.154, i32 0, i32 0), !dbg !11
  %v.158 = shl i32 %v.151, 3, !dbg !11
  call void @llvm.amdgcn.raw.ptr.buffer.store.v4i32(<4 x i32> %v.143, ptr addrspace(8) %v.157, i32 %v.154, i32 %v.158, i32 0), !dbg !11
  ret void
}

declare <8 x float> @llvm.amdgcn.wmma.f32.16x16x32.bf16.v8f32.v16bf16(i1 immarg, <16 x bfloat>, i1 immarg, <16 x bfloat>, i16 immarg, <8 x float>, i1 immarg, i1 immarg)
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
!7 = !DILocation(line: 8, column: 9, scope: !4)
!8 = !DILocation(line: 9, column: 9, scope: !4)
!9 = !{!"amdgpu-synchronize-as", !"local"}
!10 = !DILocation(line: 10, column: 25, scope: !4)
!11 = !DILocation(line: 10, column: 5, scope: !4)
