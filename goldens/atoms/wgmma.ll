; atom for sm_90
target triple = "nvptx64-nvidia-cuda"

@__lds = external addrspace(3) global [0 x i8], align 1024

define ptx_kernel void @atom(ptr addrspace(1) %a, i32 %a_size0, i32 %a_size1, i64 %a_stride0, i64 %a_stride1, ptr addrspace(1) %b, i32 %b_size0, i32 %b_size1, i64 %b_stride0, i64 %b_stride1, ptr addrspace(1) %d, i32 %d_size0, i32 %d_size1, i64 %d_stride0, i64 %d_stride1, ptr byval([128 x i8]) align 64 "nvvm.grid_constant" %a_data_map, ptr byval([128 x i8]) align 64 "nvvm.grid_constant" %b_data_map) #0 !dbg !4 {
entry.0:
  %v.1 = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %v.2 = ptrtoint ptr addrspace(3) @__lds to i32, !dbg !6
  %v.3 = add i32 %v.2, 2560, !dbg !6
  %v.4 = icmp eq i32 %v.1, 0, !dbg !6
  br i1 %v.4, label %then.5, label %after.5, !dbg !6
then.5:
  call void asm sideeffect "mbarrier.init.shared::cta.b64 [$0], $1;", "r,r,~{memory}"(i32 %v.3, i32 2) nounwind convergent, !dbg !6
  br label %after.5
after.5:
  call void asm sideeffect "fence.proxy.async.shared::cta;", "~{memory}"() nounwind convergent, !dbg !6
  call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0), !dbg !6
  br i1 %v.4, label %then.6, label %after.6, !dbg !6
then.6:
  call void asm sideeffect "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;", "r,r,~{memory}"(i32 %v.3, i32 2048) nounwind convergent, !dbg !6
  call void asm sideeffect "cp.async.bulk.tensor.2d.shared::cluster.global.tile.mbarrier::complete_tx::bytes [$0], [$1, {$2, $3}], [$4];", "r,l,r,r,r,~{memory}"(i32 %v.2, ptr %a_data_map, i32 0, i32 0, i32 %v.3) nounwind convergent, !dbg !6
  br label %after.6
after.6:
  br i1 %v.4, label %then.7, label %after.7, !dbg !7
then.7:
  call void asm sideeffect "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;", "r,r,~{memory}"(i32 %v.3, i32 512) nounwind convergent, !dbg !7
  %v.8 = add i32 %v.2, 2048, !dbg !7
  call void asm sideeffect "cp.async.bulk.tensor.2d.shared::cluster.global.tile.mbarrier::complete_tx::bytes [$0], [$1, {$2, $3}], [$4];", "r,l,r,r,r,~{memory}"(i32 %v.8, ptr %b_data_map, i32 0, i32 0, i32 %v.3) nounwind convergent, !dbg !7
  br label %after.7
after.7:
  call void asm sideeffect "{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [$0], $1; @!p bra again; }", "r,r,~{memory}"(i32 %v.3, i32 0) nounwind convergent, !dbg !6
  call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0), !dbg !6
  %v.9 = call float asm sideeffect "", "=f,0"(float 0x0000000000000000) nounwind convergent, !dbg !8
  %v.10 = call float asm sideeffect "", "=f,0"(float 0x0000000000000000) nounwind convergent, !dbg !8
  %v.11 = call float asm sideeffect "", "=f,0"(float 0x0000000000000000) nounwind convergent, !dbg !8
  %v.12 = call float asm sideeffect "", "=f,0"(float 0x0000000000000000) nounwind convergent, !dbg !8
  %v.13 = call float asm sideeffect "", "=f,0"(float 0x0000000000000000) nounwind convergent, !dbg !8
  %v.14 = call float asm sideeffect "", "=f,0"(float 0x0000000000000000) nounwind convergent, !dbg !8
  %v.15 = call float asm sideeffect "", "=f,0"(float 0x0000000000000000) nounwind convergent, !dbg !8
  %v.16 = call float asm sideeffect "", "=f,0"(float 0x0000000000000000) nounwind convergent, !dbg !8
  call void asm sideeffect "wgmma.fence.sync.aligned;", "~{memory}"() nounwind convergent, !dbg !8
  %v.17 = lshr i32 %v.2, 4, !dbg !8
  %v.18 = zext i32 %v.17 to i64, !dbg !8
  %v.19 = add i64 %v.18, -4611685949707845632, !dbg !8
  %v.20 = add i64 %v.18, -4611685949707845504, !dbg !8
  %v.21 = call {float, float, float, float, float, float, float, float} asm sideeffect "wgmma.mma_async.sync.aligned.m64n16k16.f32.bf16.bf16 {$0, $1, $2, $3, $4, $5, $6, $7}, $16, $17, 1, 1, 1, 0, 0;", "=f,=f,=f,=f,=f,=f,=f,=f,0,1,2,3,4,5,6,7,l,l,~{memory}"(float %v.9, float %v.10, float %v.11, float %v.12, float %v.13, float %v.14, float %v.15, float %v.16, i64 %v.19, i64 %v.20) nounwind convergent, !dbg !8
  %v.22 = extractvalue {float, float, float, float, float, float, float, float} %v.21, 0, !dbg !8
  %v.23 = extractvalue {float, float, float, float, float, float, float, float} %v.21, 1, !dbg !8
  %v.24 = extractvalue {float, float, float, float, float, float, float, float} %v.21, 2, !dbg !8
  %v.25 = extractvalue {float, float, float, float, float, float, float, float} %v.21, 3, !dbg !8
  %v.26 = extractvalue {float, float, float, float, float, float, float, float} %v.21, 4, !dbg !8
  %v.27 = extractvalue {float, float, float, float, float, float, float, float} %v.21, 5, !dbg !8
  %v.28 = extractvalue {float, float, float, float, float, float, float, float} %v.21, 6, !dbg !8
  %v.29 = extractvalue {float, float, float, float, float, float, float, float} %v.21, 7, !dbg !8
  call void asm sideeffect "wgmma.commit_group.sync.aligned;", "~{memory}"() nounwind convergent, !dbg !8
  call void asm sideeffect "wgmma.wait_group.sync.aligned 0;", "~{memory}"() nounwind convergent, !dbg !8
  %v.30 = call float asm sideeffect "", "=f,0"(float %v.22) nounwind convergent, !dbg !8
  %v.31 = call float asm sideeffect "", "=f,0"(float %v.23) nounwind convergent, !dbg !8
  %v.32 = call float asm sideeffect "", "=f,0"(float %v.26) nounwind convergent, !dbg !8
  %v.33 = call float asm sideeffect "", "=f,0"(float %v.27) nounwind convergent, !dbg !8
  %v.34 = call float asm sideeffect "", "=f,0"(float %v.24) nounwind convergent, !dbg !8
  %v.35 = call float asm sideeffect "", "=f,0"(float %v.25) nounwind convergent, !dbg !8
  %v.36 = call float asm sideeffect "", "=f,0"(float %v.28) nounwind convergent, !dbg !8
  %v.37 = call float asm sideeffect "", "=f,0"(float %v.29) nounwind convergent, !dbg !8
  call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0), !dbg !6
  br i1 %v.4, label %then.38, label %after.38, !dbg !6
then.38:
  call void asm sideeffect "mbarrier.inval.shared::cta.b64 [$0];", "r,~{memory}"(i32 %v.3) nounwind convergent, !dbg !6
  br label %after.38
after.38:
  %v.39 = icmp ult i32 0, %d_size0, !dbg !9
  %v.40 = icmp ult i32 0, %d_size1, !dbg !9
  %v.41 = and i1 %v.39, %v.40, !dbg !9
  %v.42 = lshr i32 %v.1, 2, !dbg !9
  %v.43 = and i32 %v.42, 7, !dbg !9
  %v.44 = lshr i32 %v.1, 5, !dbg !9
  %v.45 = and i32 %v.44, 3, !dbg !9
  %v.46 = shl i32 %v.45, 4, !dbg !9
  %v.47 = add i32 %v.43, %v.46, !dbg !9
  %v.48 = and i32 %v.1, 3, !dbg !9
  %v.49 = shl i32 %v.48, 1, !dbg !9
  %v.50 = insertelement <2 x float> poison, float %v.30, i32 0, !dbg !9
  %v.51 = insertelement <2 x float> %v.50, float %v.31, i32 1, !dbg !9
  %v.52 = insertelement <2 x float> poison, float %v.32, i32 0, !dbg !9
  %v.53 = insertelement <2 x float> %v.52, float %v.33, i32 1, !dbg !9
  %v.54 = insertelement <2 x float> poison, float %v.34, i32 0, !dbg !9
  %v.55 = insertelement <2 x float> %v.54, float %v.35, i32 1, !dbg !9
  %v.56 = insertelement <2 x float> poison, float %v.36, i32 0, !dbg !9
  %v.57 = insertelement <2 x float> %v.56, float %v.37, i32 1, !dbg !9
  %v.58 = bitcast <2 x float> %v.51 to <2 x i32>, !dbg !9
  br i1 %v.41, label %then.59, label %after.59, !dbg !9
then.59:
  %v.60 = zext i32 %v.47 to i64, !dbg !9
  %v.61 = mul i64 %v.60, %d_stride0, !dbg !9
  %v.62 = zext i32 %v.49 to i64, !dbg !9
  %v.63 = shl i64 %v.62, 2, !dbg !9
  %v.64 = add i64 %v.63, %v.61, !dbg !9
  %v.65 = getelementptr i8, ptr addrspace(1) %d, i64 %v.64, !dbg !9
  store <2 x i32> %v.58, ptr addrspace(1) %v.65, align 8, !dbg !9
  br label %after.59
after.59:
  %v.66 = bitcast <2 x float> %v.53 to <2 x i32>, !dbg !9
  br i1 %v.41, label %then.67, label %after.67, !dbg !9
then.67:
  %v.68 = zext i32 %v.47 to i64, !dbg !9
  %v.69 = mul i64 %v.68, %d_stride0, !dbg !9
  %v.70 = add i32 %v.49, 8, !dbg !9
  %v.71 = zext i32 %v.70 to i64, !dbg !9
  %v.72 = shl i64 %v.71, 2, !dbg !9
  %v.73 = add i64 %v.72, %v.69, !dbg !9
  %v.74 = getelementptr i8, ptr addrspace(1) %d, i64 %v.73, !dbg !9
  store <2 x i32> %v.66, ptr addrspace(1) %v.74, align 8, !dbg !9
  br label %after.67
after.67:
  %v.75 = bitcast <2 x float> %v.55 to <2 x i32>, !dbg !9
  br i1 %v.41, label %then.76, label %after.76, !dbg !9
then.76:
  %v.77 = add i32 %v.47, 8, !dbg !9
  %v.78 = zext i32 %v.77 to i64, !dbg !9
  %v.79 = mul i64 %v.78, %d_stride0, !dbg !9
  %v.80 = zext i32 %v.49 to i64, !dbg !9
  %v.81 = shl i64 %v.80, 2, !dbg !9
  %v.82 = add i64 %v.81, %v.79, !dbg !9
  %v.83 = getelementptr i8, ptr addrspace(1) %d, i64 %v.82, !dbg !9
  store <2 x i32> %v.75, ptr addrspace(1) %v.83, align 8, !dbg !9
  br label %after.76
after.76:
  %v.84 = bitcast <2 x float> %v.57 to <2 x i32>, !dbg !9
  br i1 %v.41, label %then.85, label %after.85, !dbg !9
then.85:
  %v.86 = add i32 %v.47, 8, !dbg !9
  %v.87 = zext i32 %v.86 to i64, !dbg !9
  %v.88 = mul i64 %v.87, %d_stride0, !dbg !9
  %v.89 = add i32 %v.49, 8, !dbg !9
  %v.90 = zext i32 %v.89 to i64, !dbg !9
  %v.91 = shl i64 %v.90, 2, !dbg !9
  %v.92 = add i64 %v.91, %v.88, !dbg !9
  %v.93 = getelementptr i8, ptr addrspace(1) %d, i64 %v.92, !dbg !9
  store <2 x i32> %v.84, ptr addrspace(1) %v.93, align 8, !dbg !9
  br label %after.85
after.85:
  ret void
}

declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()
declare void @llvm.nvvm.barrier.cta.sync.aligned.all(i32)

attributes #0 = { nounwind "nvvm.maxntid"="128" "nvvm.minctasm"="1" }

!llvm.dbg.cu = !{!1}
!llvm.module.flags = !{!5}
!0 = !DIFile(filename: "sources.py", directory: "")
!1 = distinct !DICompileUnit(language: DW_LANG_C, file: !0, emissionKind: NoDebug)
!2 = !{}
!3 = !DISubroutineType(types: !2)
!4 = distinct !DISubprogram(name: "atom", file: !0, type: !3, spFlags: DISPFlagDefinition, unit: !1)
!5 = !{i32 2, !"Debug Info Version", i32 3}
!6 = !DILocation(line: 8, column: 9, scope: !4)
!7 = !DILocation(line: 9, column: 9, scope: !4)
!8 = !DILocation(line: 10, column: 25, scope: !4)
!9 = !DILocation(line: 10, column: 5, scope: !4)
