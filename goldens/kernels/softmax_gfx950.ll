; softmax for gfx950
target triple = "amdgcn-amd-amdhsa"

@__lds = internal addrspace(3) global [8 x i8] undef, align 16

define protected amdgpu_kernel void @softmax(ptr addrspace(1) %x, i32 %x_size0, i32 %x_size1, i64 %x_stride0, i64 %x_stride1, ptr addrspace(1) %y, i32 %y_size0, i32 %y_size1, i64 %y_stride0, i64 %y_stride1) #0 !dbg !4 {
entry.0:
  %v.1 = call i32 @llvm.amdgcn.workitem.id.x()
  %v.2 = call i32 @llvm.amdgcn.workgroup.id.x(), !dbg !7
  %v.3 = icmp ult i32 %v.2, %x_size0, !dbg !8
  %v.4 = and i32 %v.1, 127, !dbg !8
  %v.5 = shl i32 %v.4, 1, !dbg !8
  %v.6 = add i32 %x_size1, -255, !dbg !8
  %v.7 = call i32 @llvm.smax.i32(i32 %v.6, i32 0), !dbg !8
  %v.8 = icmp ult i32 0, %v.7, !dbg !8
  br i1 %v.8, label %then.9, label %else.9, !dbg !8
then.9:
  %v.10 = icmp ult i32 %v.5, %x_size1, !dbg !8
  %v.11 = trunc i64 %x_stride0 to i32, !dbg !8
  %v.12 = shl i32 %v.5, 2, !dbg !8
  %v.13 = mul i32 %v.2, %v.11, !dbg !8
  %v.14 = add i32 %v.13, %v.12, !dbg !8
  %v.15 = select i1 %v.3, i32 -2147483648, i32 0, !dbg !8
  %v.16 = zext i32 %v.15 to i64, !dbg !8
  %v.17 = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %x, i16 0, i64 %v.16, i32 159744), !dbg !8
  %v.18 = select i1 %v.10, i32 %v.14, i32 -2147483648, !dbg !8
  %v.19 = call <2 x i32> @llvm.amdgcn.raw.ptr.buffer.load.v2i32(ptr addrspace(8) %v.17, i32 %v.18, i32 0, i32 0), !dbg !8
  br label %after.9
else.9:
  %v.20 = icmp ult i32 %v.5, %x_size1, !dbg !8
  %v.21 = trunc i64 %x_stride0 to i32, !dbg !8
  %v.22 = shl i32 %v.5, 2, !dbg !8
  %v.23 = mul i32 %v.2, %v.21, !dbg !8
  %v.24 = add i32 %v.23, %v.22, !dbg !8
  %v.25 = select i1 %v.3, i32 -2147483648, i32 0, !dbg !8
  %v.26 = zext i32 %v.25 to i64, !dbg !8
  %v.27 = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %x, i16 0, i64 %v.26, i32 159744), !dbg !8
  %v.28 = select i1 %v.20, i32 %v.24, i32 -2147483648, !dbg !8
  %v.29 = call i32 @llvm.amdgcn.raw.ptr.buffer.load.i32(ptr addrspace(8) %v.27, i32 %v.28, i32 0, i32 0), !dbg !8
  %v.30 = add i32 %v.5, 1, !dbg !8
  %v.31 = icmp ult i32 %v.30, %x_size1, !dbg !8
  %v.32 = add i32 %v.24, 4, !dbg !8
  %v.33 = select i1 %v.31, i32 %v.32, i32 -2147483648, !dbg !8
  %v.34 = call i32 @llvm.amdgcn.raw.ptr.buffer.load.i32(ptr addrspace(8) %v.27, i32 %v.33, i32 0, i32 0), !dbg !8
  %v.35 = insertelement <2 x i32> poison, i32 %v.29, i32 0, !dbg !8
  %v.36 = insertelement <2 x i32> %v.35, i32 %v.34, i32 1, !dbg !8
  br label %after.9
after.9:
  %v.37 = phi <2 x i32> [%v.19, %then.9], [%v.36, %else.9]
  %v.38 = add i32 %v.5, 1, !dbg !8
  %v.39 = icmp sge i32 %v.5, 0, !dbg !8
  %v.40 = icmp sge i32 %v.38, 0, !dbg !8
  %v.41 = icmp slt i32 %v.5, %x_size1, !dbg !8
  %v.42 = icmp slt i32 %v.38, %x_size1, !dbg !8
  %v.43 = and i1 %v.39, %v.41, !dbg !8
  %v.44 = and i1 %v.40, %v.42, !dbg !8
  %v.45 = icmp sge i32 %v.2, 0, !dbg !8
  %v.46 = icmp slt i32 %v.2, %x_size0, !dbg !8
  %v.47 = and i1 %v.45, %v.46, !dbg !8
  %v.48 = and i1 %v.43, %v.47, !dbg !8
  %v.49 = and i1 %v.44, %v.47, !dbg !8
  %v.50 = bitcast <2 x i32> %v.37 to <2 x float>, !dbg !8
  %v.51 = extractelement <2 x float> %v.50, i32 0, !dbg !8
  %v.52 = select i1 %v.48, float %v.51, float 0xFFF0000000000000, !dbg !8
  %v.53 = extractelement <2 x float> %v.50, i32 1, !dbg !8
  %v.54 = select i1 %v.49, float %v.53, float 0xFFF0000000000000, !dbg !8
  %v.55 = call float @llvm.maximum.f32(float %v.52, float %v.54), !dbg !9
  %v.56 = bitcast float %v.55 to i32, !dbg !9
  %v.57 = call i32 @llvm.amdgcn.update.dpp.i32(i32 poison, i32 %v.56, i32 177, i32 15, i32 15, i1 true), !dbg !9
  %v.58 = bitcast i32 %v.57 to float, !dbg !9
  %v.59 = call float @llvm.maximum.f32(float %v.55, float %v.58), !dbg !9
  %v.60 = bitcast float %v.59 to i32, !dbg !9
  %v.61 = call i32 @llvm.amdgcn.update.dpp.i32(i32 poison, i32 %v.60, i32 78, i32 15, i32 15, i1 true), !dbg !9
  %v.62 = bitcast i32 %v.61 to float, !dbg !9
  %v.63 = call float @llvm.maximum.f32(float %v.59, float %v.62), !dbg !9
  %v.64 = bitcast float %v.63 to i32, !dbg !9
  %v.65 = call i32 @llvm.amdgcn.update.dpp.i32(i32 poison, i32 %v.64, i32 321, i32 15, i32 15, i1 true), !dbg !9
  %v.66 = bitcast i32 %v.65 to float, !dbg !9
  %v.67 = call float @llvm.maximum.f32(float %v.63, float %v.66), !dbg !9
  %v.68 = bitcast float %v.67 to i32, !dbg !9
  %v.69 = call i32 @llvm.amdgcn.update.dpp.i32(i32 poison, i32 %v.68, i32 296, i32 15, i32 15, i1 true), !dbg !9
  %v.70 = bitcast i32 %v.69 to float, !dbg !9
  %v.71 = call float @llvm.maximum.f32(float %v.67, float %v.70), !dbg !9
  %v.72 = bitcast float %v.71 to i32, !dbg !9
  %v.73 = call i32 @llvm.amdgcn.update.dpp.i32(i32 poison, i32 %v.72, i32 322, i32 15, i32 15, i1 true), !dbg !9
  %v.74 = bitcast i32 %v.73 to float, !dbg !9
  %v.75 = call float @llvm.maximum.f32(float %v.71, float %v.74), !dbg !9
  %v.76 = bitcast float %v.75 to i32, !dbg !9
  %v.77 = call i32 @llvm.amdgcn.update.dpp.i32(i32 poison, i32 %v.76, i32 323, i32 15, i32 15, i1 true), !dbg !9
  %v.78 = bitcast i32 %v.77 to float, !dbg !9
  %v.79 = call float @llvm.maximum.f32(float %v.75, float %v.78), !dbg !9
  %v.80 = bitcast float %v.79 to i32, !dbg !9
  %v.81 = call i32 @llvm.amdgcn.readlane.i32(i32 %v.80, i32 63), !dbg !9
  %v.82 = and i32 %v.1, 63, !dbg !9
  %v.83 = icmp eq i32 %v.82, 0, !dbg !9
  br i1 %v.83, label %then.84, label %after.84, !dbg !9
then.84:
  %v.85 = lshr i32 %v.1, 6, !dbg !9
  %v.86 = and i32 %v.85, 1, !dbg !9
  %v.87 = shl i32 %v.86, 2, !dbg !9
  %v.88 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.87, !dbg !9
  store i32 %v.81, ptr addrspace(3) %v.88, align 4, !dbg !9
  br label %after.84
after.84:
  call void @llvm.amdgcn.s.waitcnt(i32 49279), !dbg !9
  fence syncscope("workgroup") release, !mmra !10, !dbg !9
  call void @llvm.amdgcn.s.barrier(), !dbg !9
  fence syncscope("workgroup") acquire, !mmra !10, !dbg !9
  %v.89 = getelementptr i8, ptr addrspace(3) @__lds, i32 0, !dbg !9
  %v.90 = load <2 x i32>, ptr addrspace(3) %v.89, align 8, !dbg !9
  %v.91 = bitcast <2 x i32> %v.90 to <2 x float>, !dbg !9
  %v.92 = extractelement <2 x float> %v.91, i32 0, !dbg !9
  %v.93 = extractelement <2 x float> %v.91, i32 1, !dbg !9
  %v.94 = call float @llvm.maximum.f32(float %v.92, float %v.93), !dbg !9
  %v.95 = insertelement <2 x float> poison, float %v.52, i32 0, !dbg !11
  %v.96 = insertelement <2 x float> %v.95, float %v.54, i32 1, !dbg !11
  %v.97 = insertelement <2 x float> poison, float %v.94, i32 0, !dbg !11
  %v.98 = insertelement <2 x float> %v.97, float %v.94, i32 1, !dbg !11
  %v.99 = fsub <2 x float> %v.96, %v.98, !dbg !11
  %v.100 = extractelement <2 x float> %v.99, i32 0, !dbg !12
  %v.101 = extractelement <2 x float> %v.99, i32 1, !dbg !12
  %v.102 = fmul float %v.100, 0x3FF7154760000000, !dbg !12
  %v.103 = call float @llvm.amdgcn.exp2.f32(float %v.102), !dbg !12
  %v.104 = fmul float %v.101, 0x3FF7154760000000, !dbg !12
  %v.105 = call float @llvm.amdgcn.exp2.f32(float %v.104), !dbg !12
  %v.106 = fadd float %v.103, %v.105, !dbg !13
  %v.107 = bitcast float %v.106 to i32, !dbg !13
  %v.108 = call i32 @llvm.amdgcn.update.dpp.i32(i32 poison, i32 %v.107, i32 177, i32 15, i32 15, i1 true), !dbg !13
  %v.109 = bitcast i32 %v.108 to float, !dbg !13
  %v.110 = fadd float %v.106, %v.109, !dbg !13
  %v.111 = bitcast float %v.110 to i32, !dbg !13
  %v.112 = call i32 @llvm.amdgcn.update.dpp.i32(i32 poison, i32 %v.111, i32 78, i32 15, i32 15, i1 true), !dbg !13
  %v.113 = bitcast i32 %v.112 to float, !dbg !13
  %v.114 = fadd float %v.110, %v.113, !dbg !13
  %v.115 = bitcast float %v.114 to i32, !dbg !13
  %v.116 = call i32 @llvm.amdgcn.update.dpp.i32(i32 poison, i32 %v.115, i32 321, i32 15, i32 15, i1 true), !dbg !13
  %v.117 = bitcast i32 %v.116 to float, !dbg !13
  %v.118 = fadd float %v.114, %v.117, !dbg !13
  %v.119 = bitcast float %v.118 to i32, !dbg !13
  %v.120 = call i32 @llvm.amdgcn.update.dpp.i32(i32 poison, i32 %v.119, i32 296, i32 15, i32 15, i1 true), !dbg !13
  %v.121 = bitcast i32 %v.120 to float, !dbg !13
  %v.122 = fadd float %v.118, %v.121, !dbg !13
  %v.123 = bitcast float %v.122 to i32, !dbg !13
  %v.124 = call i32 @llvm.amdgcn.update.dpp.i32(i32 poison, i32 %v.123, i32 322, i32 15, i32 15, i1 true), !dbg !13
  %v.125 = bitcast i32 %v.124 to float, !dbg !13
  %v.126 = fadd float %v.122, %v.125, !dbg !13
  %v.127 = bitcast float %v.126 to i32, !dbg !13
  %v.128 = call i32 @llvm.amdgcn.update.dpp.i32(i32 poison, i32 %v.127, i32 323, i32 15, i32 15, i1 true), !dbg !13
  %v.129 = bitcast i32 %v.128 to float, !dbg !13
  %v.130 = fadd float %v.126, %v.129, !dbg !13
  %v.131 = bitcast float %v.130 to i32, !dbg !13
  %v.132 = call i32 @llvm.amdgcn.readlane.i32(i32 %v.131, i32 63), !dbg !13
  call void @llvm.amdgcn.s.waitcnt(i32 49279), !dbg !13
  fence syncscope("workgroup") release, !mmra !10, !dbg !13
  call void @llvm.amdgcn.s.barrier(), !dbg !13
  fence syncscope("workgroup") acquire, !mmra !10, !dbg !13
  br i1 %v.83, label %then.133, label %after.133, !dbg !13
then.133:
  %v.134 = lshr i32 %v.1, 6, !dbg !13
  %v.135 = and i32 %v.134, 1, !dbg !13
  %v.136 = shl i32 %v.135, 2, !dbg !13
  %v.137 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.136, !dbg !13
  store i32 %v.132, ptr addrspace(3) %v.137, align 4, !dbg !13
  br label %after.133
after.133:
  call void @llvm.amdgcn.s.waitcnt(i32 49279), !dbg !13
  fence syncscope("workgroup") release, !mmra !10, !dbg !13
  call void @llvm.amdgcn.s.barrier(), !dbg !13
  fence syncscope("workgroup") acquire, !mmra !10, !dbg !13
  %v.138 = getelementptr i8, ptr addrspace(3) @__lds, i32 0, !dbg !13
  %v.139 = load <2 x i32>, ptr addrspace(3) %v.138, align 8, !dbg !13
  %v.140 = bitcast <2 x i32> %v.139 to <2 x float>, !dbg !13
  %v.141 = extractelement <2 x float> %v.140, i32 0, !dbg !13
  %v.142 = extractelement <2 x float> %v.140, i32 1, !dbg !13
  %v.143 = fadd float %v.141, %v.142, !dbg !13
  %v.144 = fdiv float %v.103, %v.143, !dbg !14
  %v.145 = fdiv float %v.105, %v.143, !dbg !14
  call void @llvm.amdgcn.s.waitcnt(i32 49279), !dbg !15
  fence syncscope("workgroup") release, !dbg !15
  call void @llvm.amdgcn.s.barrier(), !dbg !15
  fence syncscope("workgroup") acquire, !dbg !15
  %v.146 = icmp ult i32 %v.2, %y_size0, !dbg !15
  %v.147 = insertelement <2 x float> poison, float %v.144, i32 0, !dbg !15
  %v.148 = insertelement <2 x float> %v.147, float %v.145, i32 1, !dbg !15
  %v.149 = add i32 %y_size1, -255, !dbg !15
  %v.150 = call i32 @llvm.smax.i32(i32 %v.149, i32 0), !dbg !15
  %v.151 = icmp ult i32 0, %v.150, !dbg !15
  br i1 %v.151, label %then.152, label %else.152, !dbg !15
then.152:
  %v.153 = bitcast <2 x float> %v.148 to <2 x i32>, !dbg !15
  %v.154 = icmp ult i32 %v.5, %y_size1, !dbg !15
  %v.155 = trunc i64 %y_stride0 to i32, !dbg !15
  %v.156 = shl i32 %v.5, 2, !dbg !15
  %v.157 = mul i32 %v.2, %v.155, !dbg !15
  %v.158 = add i32 %v.157, %v.156, !dbg !15
  %v.159 = select i1 %v.146, i32 -2147483648, i32 0, !dbg !15
  %v.160 = zext i32 %v.159 to i64, !dbg !15
  %v.161 = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %y, i16 0, i64 %v.160, i32 159744), !dbg !15
  %v.162 = select i1 %v.154, i32 %v.158, i32 -2147483648, !dbg !15
  call void @llvm.amdgcn.raw.ptr.buffer.store.v2i32(<2 x i32> %v.153, ptr addrspace(8) %v.161, i32 %v.162, i32 0, i32 0), !dbg !15
  br label %after.152
else.152:
  %v.163 = bitcast <2 x float> %v.148 to <2 x i32>, !dbg !15
  %v.164 = extractelement <2 x i32> %v.163, i32 0, !dbg !15
  %v.165 = icmp ult i32 %v.5, %y_size1, !dbg !15
  %v.166 = trunc i64 %y_stride0 to i32, !dbg !15
  %v.167 = shl i32 %v.5, 2, !dbg !15
  %v.168 = mul i32 %v.2, %v.166, !dbg !15
  %v.169 = add i32 %v.168, %v.167, !dbg !15
  %v.170 = select i1 %v.146, i32 -2147483648, i32 0, !dbg !15
  %v.171 = zext i32 %v.170 to i64, !dbg !15
  %v.172 = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %y, i16 0, i64 %v.171, i32 159744), !dbg !15
  %v.173 = select i1 %v.165, i32 %v.169, i32 -2147483648, !dbg !15
  call void @llvm.amdgcn.raw.ptr.buffer.store.i32(i32 %v.164, ptr addrspace(8) %v.172, i32 %v.173, i32 0, i32 0), !dbg !15
  %v.174 = extractelement <2 x i32> %v.163, i32 1, !dbg !15
  %v.175 = icmp ult i32 %v.38, %y_size1, !dbg !15
  %v.176 = add i32 %v.169, 4, !dbg !15
  %v.177 = select i1 %v.175, i32 %v.176, i32 -2147483648, !dbg !15
  call void @llvm.amdgcn.raw.ptr.buffer.store.i32(i32 %v.174, ptr addrspace(8) %v.172, i32 %v.177, i32 0, i32 0), !dbg !15
  br label %after.152
after.152:
  ret void
}

declare <2 x i32> @llvm.amdgcn.raw.ptr.buffer.load.v2i32(ptr addrspace(8), i32, i32, i32)
declare float @llvm.amdgcn.exp2.f32(float)
declare float @llvm.maximum.f32(float, float)
declare i32 @llvm.amdgcn.raw.ptr.buffer.load.i32(ptr addrspace(8), i32, i32, i32)
declare i32 @llvm.amdgcn.readlane.i32(i32, i32)
declare i32 @llvm.amdgcn.update.dpp.i32(i32, i32, i32, i32, i32, i1)
declare i32 @llvm.amdgcn.workgroup.id.x()
declare i32 @llvm.amdgcn.workitem.id.x()
declare i32 @llvm.smax.i32(i32, i32)
declare ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1), i16, i64, i32)
declare void @llvm.amdgcn.raw.ptr.buffer.store.i32(i32, ptr addrspace(8), i32, i32, i32)
declare void @llvm.amdgcn.raw.ptr.buffer.store.v2i32(<2 x i32>, ptr addrspace(8), i32, i32, i32)
declare void @llvm.amdgcn.s.barrier()
declare void @llvm.amdgcn.s.waitcnt(i32)

attributes #0 = { nounwind "amdgpu-flat-work-group-size"="128,128" "uniform-work-group-size"="true" "amdgpu-agpr-alloc"="0" "amdgpu-no-completion-action" "amdgpu-no-default-queue" "amdgpu-no-dispatch-id" "amdgpu-no-dispatch-ptr" "amdgpu-no-flat-scratch-init" "amdgpu-no-heap-ptr" "amdgpu-no-hostcall-ptr" "amdgpu-no-implicitarg-ptr" "amdgpu-no-lds-kernel-id" "amdgpu-no-multigrid-sync-arg" "amdgpu-no-queue-ptr" "amdgpu-no-workitem-id-y" "amdgpu-no-workitem-id-z" }

!llvm.dbg.cu = !{!1}
!llvm.module.flags = !{!5, !6}
!0 = !DIFile(filename: "sources.py", directory: "")
!1 = distinct !DICompileUnit(language: DW_LANG_C, file: !0, emissionKind: NoDebug)
!2 = !{}
!3 = !DISubroutineType(types: !2)
!4 = distinct !DISubprogram(name: "softmax", file: !0, type: !3, spFlags: DISPFlagDefinition, unit: !1)
!5 = !{i32 2, !"Debug Info Version", i32 3}
!6 = !{i32 1, !"amdhsa_code_object_version", i32 500}
!7 = !DILocation(line: 15, column: 23, scope: !4)
!8 = !DILocation(line: 15, column: 11, scope: !4)
!9 = !DILocation(line: 16, column: 28, scope: !4)
!10 = !{!"amdgpu-synchronize-as", !"local"}
!11 = !DILocation(line: 16, column: 22, scope: !4)
!12 = !DILocation(line: 16, column: 15, scope: !4)
!13 = !DILocation(line: 17, column: 50, scope: !4)
!14 = !DILocation(line: 17, column: 40, scope: !4)
!15 = !DILocation(line: 17, column: 5, scope: !4)
