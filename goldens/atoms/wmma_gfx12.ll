; atom for gfx1201
target triple = "amdgcn-amd-amdhsa"

@__lds = internal addrspace(3) global [1024 x i8] undef, align 16

define protected amdgpu_kernel void @atom(ptr addrspace(1) %a, i32 %a_size0, i32 %a_size1, i64 %a_stride0, i64 %a_stride1, ptr addrspace(1) %b, i32 %b_size0, i32 %b_size1, i64 %b_stride0, i64 %b_stride1, ptr addrspace(1) %d, i32 %d_size0, i32 %d_size1, i64 %d_stride0, i64 %d_stride1) #0 !dbg !4 {
entry.0:
  %v.1 = call i32 @llvm.amdgcn.workitem.id.x()
  %v.2 = icmp ult i32 0, %a_size0, !dbg !7
  %v.3 = icmp ult i32 0, %a_size1, !dbg !7
  %v.4 = and i1 %v.2, %v.3, !dbg !7
  %v.5 = lshr i32 %v.1, 1, !dbg !7
  %v.6 = and i32 %v.5, 15, !dbg !7
  %v.7 = and i32 %v.1, 1, !dbg !7
  %v.8 = shl i32 %v.7, 3, !dbg !7
  %v.9 = trunc i64 %a_stride0 to i32, !dbg !7
  %v.10 = mul i32 %v.6, %v.9, !dbg !7
  %v.11 = shl i32 %v.8, 1, !dbg !7
  %v.12 = add i32 %v.10, %v.11, !dbg !7
  %v.13 = select i1 %v.4, i32 -2147483648, i32 0, !dbg !7
  %v.14 = zext i32 %v.13 to i64, !dbg !7
  %v.15 = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %a, i16 0, i64 %v.14, i32 822243328), !dbg !7
  %v.16 = call <4 x i32> @llvm.amdgcn.raw.ptr.buffer.load.v4i32(ptr addrspace(8) %v.15, i32 %v.12, i32 0, i32 0), !dbg !7
  %v.17 = icmp ult i32 0, %b_size0, !dbg !8
  %v.18 = icmp ult i32 0, %b_size1, !dbg !8
  %v.19 = and i1 %v.17, %v.18, !dbg !8
  %v.20 = trunc i64 %b_stride0 to i32, !dbg !8
  %v.21 = mul i32 %v.6, %v.20, !dbg !8
  %v.22 = add i32 %v.21, %v.11, !dbg !8
  %v.23 = select i1 %v.19, i32 -2147483648, i32 0, !dbg !8
  %v.24 = zext i32 %v.23 to i64, !dbg !8
  %v.25 = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %b, i16 0, i64 %v.24, i32 822243328), !dbg !8
  %v.26 = call <4 x i32> @llvm.amdgcn.raw.ptr.buffer.load.v4i32(ptr addrspace(8) %v.25, i32 %v.22, i32 0, i32 0), !dbg !8
  %v.27 = and i32 %v.1, 31, !dbg !7
  %v.28 = shl i32 %v.27, 4, !dbg !7
  %v.29 = lshr i32 %v.1, 3, !dbg !7
  %v.30 = and i32 %v.29, 1, !dbg !7
  %v.31 = shl i32 %v.30, 4, !dbg !7
  %v.32 = xor i32 %v.28, %v.31, !dbg !7
  %v.33 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.32, !dbg !7
  store <4 x i32> %v.16, ptr addrspace(3) %v.33, align 16, !dbg !7
  %v.34 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.32, !dbg !8
  %v.35 = getelementptr i8, ptr addrspace(3) %v.34, i32 512, !dbg !8
  store <4 x i32> %v.26, ptr addrspace(3) %v.35, align 16, !dbg !8
  call void @llvm.amdgcn.s.wait.dscnt(i16 0), !dbg !7
  fence syncscope("workgroup") release, !mmra !9, !dbg !7
  call void @llvm.amdgcn.s.barrier(), !dbg !7
  fence syncscope("workgroup") acquire, !mmra !9, !dbg !7
  %v.36 = and i32 %v.1, 15, !dbg !7
  %v.37 = shl i32 %v.36, 5, !dbg !7
  %v.38 = lshr i32 %v.1, 4, !dbg !7
  %v.39 = and i32 %v.38, 1, !dbg !7
  %v.40 = shl i32 %v.39, 4, !dbg !7
  %v.41 = add i32 %v.37, %v.40, !dbg !7
  %v.42 = lshr i32 %v.1, 2, !dbg !7
  %v.43 = and i32 %v.42, 1, !dbg !7
  %v.44 = shl i32 %v.43, 4, !dbg !7
  %v.45 = xor i32 %v.41, %v.44, !dbg !7
  %v.46 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.45, !dbg !8
  %v.47 = getelementptr i8, ptr addrspace(3) %v.46, i32 512, !dbg !8
  %v.48 = load <4 x i32>, ptr addrspace(3) %v.47, align 16, !dbg !8
  %v.49 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.45, !dbg !7
  %v.50 = load <4 x i32>, ptr addrspace(3) %v.49, align 16, !dbg !7
  call void @llvm.amdgcn.sched.barrier(i32 0)
  %v.51 = bitcast <4 x i32> %v.50 to <8 x half>, !dbg !10
  %v.52 = bitcast <4 x i32> %v.48 to <8 x half>, !dbg !10
  %v.53 = call <8 x float> @llvm.amdgcn.wmma.f32.16x16x16.f16.v8f32.v8f16(<8 x half> %v.51, <8 x half> %v.52, <8 x float> zeroinitializer), !dbg !10
  call void @llvm.amdgcn.sched.barrier(i32 0)
  call void @llvm.amdgcn.sched.barrier(i32 0)
  call void @llvm.amdgcn.s.wait.dscnt(i16 0), !dbg !11
  fence syncscope("workgroup") release, !mmra !9, !dbg !11
  call void @llvm.amdgcn.s.barrier(), !dbg !11
  fence syncscope("workgroup") acquire, !mmra !9, !dbg !11
  %v.54 = shl i32 %v.36, 2, !dbg !11
  %v.55 = shl i32 %v.39, 9, !dbg !11
  %v.56 = add i32 %v.54, %v.55, !dbg !11
  %v.57 = shl i32 %v.39, 6, !dbg !11
  %v.58 = xor i32 %v.56, %v.57, !dbg !11
  %v.59 = extractelement <8 x float> %v.53, i32 0, !dbg !11
  %v.60 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.58, !dbg !11
  %v.61 = bitcast float %v.59 to i32, !dbg !11
  store i32 %v.61, ptr addrspace(3) %v.60, align 4, !dbg !11
  %v.62 = extractelement <8 x float> %v.53, i32 1, !dbg !11
  %v.63 = xor i32 %v.58, 64, !dbg !11
  %v.64 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.63, !dbg !11
  %v.65 = bitcast float %v.62 to i32, !dbg !11
  store i32 %v.65, ptr addrspace(3) %v.64, align 4, !dbg !11
  %v.66 = extractelement <8 x float> %v.53, i32 2, !dbg !11
  %v.67 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.58, !dbg !11
  %v.68 = getelementptr i8, ptr addrspace(3) %v.67, i32 128, !dbg !11
  %v.69 = bitcast float %v.66 to i32, !dbg !11
  store i32 %v.69, ptr addrspace(3) %v.68, align 4, !dbg !11
  %v.70 = extractelement <8 x float> %v.53, i32 3, !dbg !11
  %v.71 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.63, !dbg !11
  %v.72 = getelementptr i8, ptr addrspace(3) %v.71, i32 128, !dbg !11
  %v.73 = bitcast float %v.70 to i32, !dbg !11
  store i32 %v.73, ptr addrspace(3) %v.72, align 4, !dbg !11
  %v.74 = extractelement <8 x float> %v.53, i32 4, !dbg !11
  %v.75 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.58, !dbg !11
  %v.76 = getelementptr i8, ptr addrspace(3) %v.75, i32 256, !dbg !11
  %v.77 = bitcast float %v.74 to i32, !dbg !11
  store i32 %v.77, ptr addrspace(3) %v.76, align 4, !dbg !11
  %v.78 = extractelement <8 x float> %v.53, i32 5, !dbg !11
  %v.79 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.63, !dbg !11
  %v.80 = getelementptr i8, ptr addrspace(3) %v.79, i32 256, !dbg !11
  %v.81 = bitcast float %v.78 to i32, !dbg !11
  store i32 %v.81, ptr addrspace(3) %v.80, align 4, !dbg !11
  %v.82 = extractelement <8 x float> %v.53, i32 6, !dbg !11
  %v.83 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.58, !dbg !11
  %v.84 = getelementptr i8, ptr addrspace(3) %v.83, i32 384, !dbg !11
  %v.85 = bitcast float %v.82 to i32, !dbg !11
  store i32 %v.85, ptr addrspace(3) %v.84, align 4, !dbg !11
  %v.86 = extractelement <8 x float> %v.53, i32 7, !dbg !11
  %v.87 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.63, !dbg !11
  %v.88 = getelementptr i8, ptr addrspace(3) %v.87, i32 384, !dbg !11
  %v.89 = bitcast float %v.86 to i32, !dbg !11
  store i32 %v.89, ptr addrspace(3) %v.88, align 4, !dbg !11
  call void @llvm.amdgcn.s.wait.dscnt(i16 0), !dbg !11
  fence syncscope("workgroup") release, !mmra !9, !dbg !11
  call void @llvm.amdgcn.s.barrier(), !dbg !11
  fence syncscope("workgroup") acquire, !mmra !9, !dbg !11
  %v.90 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.28, !dbg !11
  %v.91 = load <4 x i32>, ptr addrspace(3) %v.90, align 16, !dbg !11
  %v.92 = xor i32 %v.28, 64, !dbg !11
  %v.93 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.92, !dbg !11
  %v.94 = getelementptr i8, ptr addrspace(3) %v.93, i32 512, !dbg !11
  %v.95 = load <4 x i32>, ptr addrspace(3) %v.94, align 16, !dbg !11
  %v.96 = icmp ult i32 0, %d_size0, !dbg !11
  %v.97 = icmp ult i32 0, %d_size1, !dbg !11
  %v.98 = and i1 %v.96, %v.97, !dbg !11
  %v.99 = and i32 %v.42, 7, !dbg !11
  %v.100 = and i32 %v.1, 3, !dbg !11
  %v.101 = shl i32 %v.100, 2, !dbg !11
  %v.102 = trunc i64 %d_stride0 to i32, !dbg !11
  %v.103 = mul i32 %v.99, %v.102, !dbg !11
  %v.104 = shl i32 %v.101, 2, !dbg !11
  %v.105 = add i32 %v.103, %v.104, !dbg !11
  %v.106 = select i1 %v.98, i32 -2147483648, i32 0, !dbg !11
  %v.107 = zext i32 %v.106 to i64, !dbg !11
  %v.108 = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %d, i16 0, i64 %v.107, i32 822243328), !dbg !11
  call void @llvm.amdgcn.raw.ptr.buffer.store.v4i32(<4 x i32> %v.91, ptr addrspace(8) %v.108, i32 %v.105, i32 0, i32 0), !dbg !11
  %v.109 = shl i32 %v.102, 3, !dbg !11
  call void @llvm.amdgcn.raw.ptr.buffer.store.v4i32(<4 x i32> %v.95, ptr addrspace(8) %v.108, i32 %v.105, i32 %v.109, i32 0), !dbg !11
  ret void
}

declare <4 x i32> @llvm.amdgcn.raw.ptr.buffer.load.v4i32(ptr addrspace(8), i32, i32, i32)
declare <8 x float> @llvm.amdgcn.wmma.f32.16x16x16.f16.v8f32.v8f16(<8 x half>, <8 x half>, <8 x float>)
declare i32 @llvm.amdgcn.workitem.id.x()
declare ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1), i16, i64, i32)
declare void @llvm.amdgcn.raw.ptr.buffer.store.v4i32(<4 x i32>, ptr addrspace(8), i32, i32, i32)
declare void @llvm.amdgcn.s.barrier()
declare void @llvm.amdgcn.s.wait.dscnt(i16)
declare void @llvm.amdgcn.sched.barrier(i32)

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
