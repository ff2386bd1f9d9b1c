; atom for gfx1100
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
  call void @llvm.amdgcn.s.waitcnt(i32 64519), !dbg !7
  fence syncscope("workgroup") release, !mmra !9, !dbg !7
  call void @llvm.amdgcn.s.barrier(), !dbg !7
  fence syncscope("workgroup") acquire, !mmra !9, !dbg !7
  %v.36 = and i32 %v.1, 15, !dbg !7
  %v.37 = shl i32 %v.36, 5, !dbg !7
  %v.38 = lshr i32 %v.1, 2, !dbg !7
  %v.39 = and i32 %v.38, 1, !dbg !7
  %v.40 = shl i32 %v.39, 4, !dbg !7
  %v.41 = xor i32 %v.37, %v.40, !dbg !7
  %v.42 = xor i32 %v.41, 16, !dbg !7
  %v.43 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.42, !dbg !8
  %v.44 = getelementptr i8, ptr addrspace(3) %v.43, i32 512, !dbg !8
  %v.45 = load <4 x i32>, ptr addrspace(3) %v.44, align 16, !dbg !8
  %v.46 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.41, !dbg !8
  %v.47 = getelementptr i8, ptr addrspace(3) %v.46, i32 512, !dbg !8
  %v.48 = load <4 x i32>, ptr addrspace(3) %v.47, align 16, !dbg !8
  %v.49 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.42, !dbg !7
  %v.50 = load <4 x i32>, ptr addrspace(3) %v.49, align 16, !dbg !7
  %v.51 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.41, !dbg !7
  %v.52 = load <4 x i32>, ptr addrspace(3) %v.51, align 16, !dbg !7
  call void @llvm.amdgcn.sched.barrier(i32 0)
  %v.53 = shufflevector <4 x i32> %v.52, <4 x i32> %v.50, <8 x i32> <i32 0, i32 1, i32 2, i32 3, i32 4, i32 5, i32 6, i32 7>, !dbg !10
  %v.54 = bitcast <8 x i32> %v.53 to <16 x half>, !dbg !10
  %v.55 = shufflevector <4 x i32> %v.48, <4 x i32> %v.45, <8 x i32> <i32 0, i32 1, i32 2, i32 3, i32 4, i32 5, i32 6, i32 7>, !dbg !10
  %v.56 = bitcast <8 x i32> %v.55 to <16 x half>, !dbg !10
  %v.57 = call <16 x half> @llvm.amdgcn.wmma.f16.16x16x16.f16.v16f16.v16f16(<16 x half> %v.54, <16 x half> %v.56, <16 x half> zeroinitializer, i1 false), !dbg !10
  call void @llvm.amdgcn.sched.barrier(i32 0)
  call void @llvm.amdgcn.sched.barrier(i32 0)
  call void @llvm.amdgcn.s.waitcnt(i32 64519), !dbg !11
  fence syncscope("workgroup") release, !mmra !9, !dbg !11
  call void @llvm.amdgcn.s.barrier(), !dbg !11
  fence syncscope("workgroup") acquire, !mmra !9, !dbg !11
  %v.58 = shl i32 %v.27, 1, !dbg !11
  %v.59 = bitcast <16 x half> %v.57 to <8 x i32>, !dbg !11
  %v.60 = extractelement <8 x i32> %v.59, i32 0, !dbg !11
  %v.61 = and i32 %v.60, 65535, !dbg !11
  %v.62 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.58, !dbg !11
  %v.63 = trunc i32 %v.61 to i16, !dbg !11
  store i16 %v.63, ptr addrspace(3) %v.62, align 2, !dbg !11
  %v.64 = extractelement <8 x i32> %v.59, i32 1, !dbg !11
  %v.65 = and i32 %v.64, 65535, !dbg !11
  %v.66 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.58, !dbg !11
  %v.67 = getelementptr i8, ptr addrspace(3) %v.66, i32 64, !dbg !11
  %v.68 = trunc i32 %v.65 to i16, !dbg !11
  store i16 %v.68, ptr addrspace(3) %v.67, align 2, !dbg !11
  %v.69 = extractelement <8 x i32> %v.59, i32 2, !dbg !11
  %v.70 = and i32 %v.69, 65535, !dbg !11
  %v.71 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.58, !dbg !11
  %v.72 = getelementptr i8, ptr addrspace(3) %v.71, i32 128, !dbg !11
  %v.73 = trunc i32 %v.70 to i16, !dbg !11
  store i16 %v.73, ptr addrspace(3) %v.72, align 2, !dbg !11
  %v.74 = extractelement <8 x i32> %v.59, i32 3, !dbg !11
  %v.75 = and i32 %v.74, 65535, !dbg !11
  %v.76 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.58, !dbg !11
  %v.77 = getelementptr i8, ptr addrspace(3) %v.76, i32 192, !dbg !11
  %v.78 = trunc i32 %v.75 to i16, !dbg !11
  store i16 %v.78, ptr addrspace(3) %v.77, align 2, !dbg !11
  %v.79 = extractelement <8 x i32> %v.59, i32 4, !dbg !11
  %v.80 = and i32 %v.79, 65535, !dbg !11
  %v.81 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.58, !dbg !11
  %v.82 = getelementptr i8, ptr addrspace(3) %v.81, i32 256, !dbg !11
  %v.83 = trunc i32 %v.80 to i16, !dbg !11
  store i16 %v.83, ptr addrspace(3) %v.82, align 2, !dbg !11
  %v.84 = extractelement <8 x i32> %v.59, i32 5, !dbg !11
  %v.85 = and i32 %v.84, 65535, !dbg !11
  %v.86 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.58, !dbg !11
  %v.87 = getelementptr i8, ptr addrspace(3) %v.86, i32 320, !dbg !11
  %v.88 = trunc i32 %v.85 to i16, !dbg !11
  store i16 %v.88, ptr addrspace(3) %v.87, align 2, !dbg !11
  %v.89 = extractelement <8 x i32> %v.59, i32 6, !dbg !11
  %v.90 = and i32 %v.89, 65535, !dbg !11
  %v.91 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.58, !dbg !11
  %v.92 = getelementptr i8, ptr addrspace(3) %v.91, i32 384, !dbg !11
  %v.93 = trunc i32 %v.90 to i16, !dbg !11
  store i16 %v.93, ptr addrspace(3) %v.92, align 2, !dbg !11
  %v.94 = extractelement <8 x i32> %v.59, i32 7, !dbg !11
  %v.95 = and i32 %v.94, 65535, !dbg !11
  %v.96 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.58, !dbg !11
  %v.97 = getelementptr i8, ptr addrspace(3) %v.96, i32 448, !dbg !11
  %v.98 = trunc i32 %v.95 to i16, !dbg !11
  store i16 %v.98, ptr addrspace(3) %v.97, align 2, !dbg !11
  call void @llvm.amdgcn.s.waitcnt(i32 64519), !dbg !11
  fence syncscope("workgroup") release, !mmra !9, !dbg !11
  call void @llvm.amdgcn.s.barrier(), !dbg !11
  fence syncscope("workgroup") acquire, !mmra !9, !dbg !11
  %v.99 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.28, !dbg !11
  %v.100 = load <4 x i32>, ptr addrspace(3) %v.99, align 16, !dbg !11
  %v.101 = icmp ult i32 0, %d_size0, !dbg !11
  %v.102 = icmp ult i32 0, %d_size1, !dbg !11
  %v.103 = and i1 %v.101, %v.102, !dbg !11
  %v.104 = trunc i64 %d_stride0 to i32, !dbg !11
  %v.105 = mul i32 %v.6, %v.104, !dbg !11
  %v.106 = add i32 %v.105, %v.11, !dbg !11
  %v.107 = select i1 %v.103, i32 -2147483648, i32 0, !dbg !11
  %v.108 = zext i32 %v.107 to i64, !dbg !11
  %v.109 = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %d, i16 0, i64 %v.108, i32 822243328), !dbg !11
  call void @llvm.amdgcn.raw.ptr.buffer.store.v4i32(<4 x i32> %v.100, ptr addrspace(8) %v.109, i32 %v.106, i32 0, i32 0), !dbg !11
  ret void
}

declare <16 x half> @llvm.amdgcn.wmma.f16.16x16x16.f16.v16f16.v16f16(<16 x half>, <16 x half>, <16 x half>, i1 immarg)
declare <4 x i32> @llvm.amdgcn.raw.ptr.buffer.load.v4i32(ptr addrspace(8), i32, i32, i32)
declare i32 @llvm.amdgcn.workitem.id.x()
declare ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1), i16, i64, i32)
declare void @llvm.amdgcn.raw.ptr.buffer.store.v4i32(<4 x i32>, ptr addrspace(8), i32, i32, i32)
declare void @llvm.amdgcn.s.barrier()
declare void @llvm.amdgcn.s.waitcnt(i32)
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
