; atom for sm_90
target triple = "nvptx64-nvidia-cuda"

@__lds = external addrspace(3) global [0 x i8], align 1024

define ptx_kernel void @atom(ptr addrspace(1) %a, i32 %a_size0, i32 %a_size1, i64 %a_stride0, i64 %a_stride1, ptr addrspace(1) %b, i32 %b_size0, i32 %b_size1, i64 %b_stride0, i64 %b_stride1, ptr addrspace(1) %d, i32 %d_size0, i32 %d_size1, i64 %d_stride0, i64 %d_stride1, ptr byval([128 x i8]) align 64 "nvvm.grid_constant" %a_data_map, ptr byval([128 x i8]) align 64 "nvvm.grid_constant" %b_data_map, ptr byval([128 x i8]) align 64 "nvvm.grid_constant" %d_data_map) #0 !dbg !4 {
entry.0:
  %v.1 = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %v.2 = call i32 @llvm.nvvm.shfl.sync.idx.i32(i32 -1, i32 %v.1, i32 0, i32 31)
  %v.3 = ptrtoint ptr addrspace(3) @__lds to i32, !dbg !6
  %v.4 = add i32 %v.3, 2560, !dbg !6
  %v.5 = icmp eq i32 %v.1, 0, !dbg !6
  br i1 %v.5, label %then.6, label %after.6, !dbg !6
then.6:
  call void asm sideeffect "mbarrier.init.shared::cta.b64 [$0], $1;", "r,r,~{memory}"(i32 %v.4, i32 2) nounwind convergent, !dbg !6
  br label %after.6
after.6:
  call void asm sideeffect "fence.proxy.async.shared::cta;", "~{memory}"() nounwind convergent, !dbg !6
  call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0), !dbg !6
  br i1 %v.5, label %then.7, label %after.7, !dbg !6
then.7:
  call void asm sideeffect "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;", "r,r,~{memory}"(i32 %v.4, i32 2048) nounwind convergent, !dbg !6
  call void asm sideeffect "cp.async.bulk.tensor.2d.shared::cluster.global.tile.mbarrier::complete_tx::bytes [$0], [$1, {$2, $3}], [$4];", "r,l,r,r,r,~{memory}"(i32 %v.3, ptr %a_data_map, i32 0, i32 0, i32 %v.4) nounwind convergent, !dbg !6
  br label %after.7
after.7:
  br i1 %v.5, label %then.8, label %after.8, !dbg !7
then.8:
  call void asm sideeffect "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;", "r,r,~{memory}"(i32 %v.4, i32 512) nounwind convergent, !dbg !7
  %v.9 = add i32 %v.3, 2048, !dbg !7
  call void asm sideeffect "cp.async.bulk.tensor.2d.shared::cluster.global.tile.mbarrier::complete_tx::bytes [$0], [$1, {$2, $3}], [$4];", "r,l,r,r,r,~{memory}"(i32 %v.9, ptr %b_data_map, i32 0, i32 0, i32 %v.4) nounwind convergent, !dbg !7
  br label %after.8
after.8:
  call void asm sideeffect "{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [$0], $1; @!p bra again; }", "r,r,~{memory}"(i32 %v.4, i32 0) nounwind convergent, !dbg !6
  call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0), !dbg !6
  %v.10 = call float asm sideeffect "", "=f,0"(float 0x0000000000000000) nounwind convergent, !dbg !8
  %v.11 = call float asm sideeffect "", "=f,0"(float 0x0000000000000000) nounwind convergent, !dbg !8
  %v.12 = call float asm sideeffect "", "=f,0"(float 0x0000000000000000) nounwind convergent, !dbg !8
  %v.13 = call float asm sideeffect "", "=f,0"(float 0x0000000000000000) nounwind convergent, !dbg !8
  %v.14 = call float asm sideeffect "", "=f,0"(float 0x0000000000000000) nounwind convergent, !dbg !8
  %v.15 = call float asm sideeffect "", "=f,0"(float 0x0000000000000000) nounwind convergent, !dbg !8
  %v.16 = call float asm sideeffect "", "=f,0"(float 0x0000000000000000) nounwind convergent, !dbg !8
  %v.17 = call float asm sideeffect "", "=f,0"(float 0x0000000000000000) nounwind convergent, !dbg !8
  call void asm sideeffect "wgmma.fence.sync.aligned;", "~{memory}"() nounwind convergent, !dbg !8
  %v.18 = lshr i32 %v.3, 4, !dbg !8
  %v.19 = zext i32 %v.18 to i64, !dbg !8
  %v.20 = add i64 %v.19, -4611685949707845632, !dbg !8
  %v.21 = add i64 %v.19, -4611685949707845504, !dbg !8
  %v.22 = call {float, float, float, float, float, float, float, float} asm sideeffect "wgmma.mma_async.sync.aligned.m64n16k16.f32.bf16.bf16 {$0, $1, $2, $3, $4, $5, $6, $7}, $16, $17, 1, 1, 1, 0, 0;", "=f,=f,=f,=f,=f,=f,=f,=f,0,1,2,3,4,5,6,7,l,l,~{memory}"(float %v.10, float %v.11, float %v.12, float %v.13, float %v.14, float %v.15, float %v.16, float %v.17, i64 %v.20, i64 %v.21) nounwind convergent, !dbg !8
  %v.23 = extractvalue {float, float, float, float, float, float, float, float} %v.22, 0, !dbg !8
  %v.24 = extractvalue {float, float, float, float, float, float, float, float} %v.22, 1, !dbg !8
  %v.25 = extractvalue {float, float, float, float, float, float, float, float} %v.22, 2, !dbg !8
  %v.26 = extractvalue {float, float, float, float, float, float, float, float} %v.22, 3, !dbg !8
  %v.27 = extractvalue {float, float, float, float, float, float, float, float} %v.22, 4, !dbg !8
  %v.28 = extractvalue {float, float, float, float, float, float, float, float} %v.22, 5, !dbg !8
  %v.29 = extractvalue {float, float, float, float, float, float, float, float} %v.22, 6, !dbg !8
  %v.30 = extractvalue {float, float, float, float, float, float, float, float} %v.22, 7, !dbg !8
  call void asm sideeffect "wgmma.commit_group.sync.aligned;", "~{memory}"() nounwind convergent, !dbg !8
  call void asm sideeffect "wgmma.wait_group.sync.aligned 0;", "~{memory}"() nounwind convergent, !dbg !8
  %v.31 = call float asm sideeffect "", "=f,0"(float %v.23) nounwind convergent, !dbg !8
  %v.32 = call float asm sideeffect "", "=f,0"(float %v.24) nounwind convergent, !dbg !8
  %v.33 = call float asm sideeffect "", "=f,0"(float %v.27) nounwind convergent, !dbg !8
  %v.34 = call float asm sideeffect "", "=f,0"(float %v.28) nounwind convergent, !dbg !8
  %v.35 = call float asm sideeffect "", "=f,0"(float %v.25) nounwind convergent, !dbg !8
  %v.36 = call float asm sideeffect "", "=f,0"(float %v.26) nounwind convergent, !dbg !8
  %v.37 = call float asm sideeffect "", "=f,0"(float %v.29) nounwind convergent, !dbg !8
  %v.38 = call float asm sideeffect "", "=f,0"(float %v.30) nounwind convergent, !dbg !8
  call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0), !dbg !6
  br i1 %v.5, label %then.39, label %after.39, !dbg !6
then.39:
  call void asm sideeffect "mbarrier.inval.shared::cta.b64 [$0];", "r,~{memory}"(i32 %v.4) nounwind convergent, !dbg !6
  br label %after.39
after.39:
  %v.40 = icmp ult i32 0, %d_size1, !dbg !9
  %v.41 = lshr i32 %v.1, 2, !dbg !9
  %v.42 = and i32 %v.41, 7, !dbg !9
  %v.43 = and i32 %v.1, 3, !dbg !9
  call void asm sideeffect "cp.async.bulk.wait_group.read 0;", "~{memory}"() nounwind convergent, !dbg !9
  call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0), !dbg !9
  %v.44 = lshr i32 %v.2, 5, !dbg !9
  %v.45 = shl i32 %v.44, 10, !dbg !9
  %v.46 = shl i32 %v.43, 3, !dbg !9
  %v.47 = shl i32 %v.42, 6, !dbg !9
  %v.48 = add i32 %v.46, %v.47, !dbg !9
  %v.49 = lshr i32 %v.1, 3, !dbg !9
  %v.50 = and i32 %v.49, 3, !dbg !9
  %v.51 = shl i32 %v.50, 4, !dbg !9
  %v.52 = xor i32 %v.48, %v.51, !dbg !9
  %v.53 = insertelement <2 x float> poison, float %v.31, i32 0, !dbg !9
  %v.54 = insertelement <2 x float> %v.53, float %v.32, i32 1, !dbg !9
  %v.55 = add i32 %v.52, %v.45, !dbg !9
  %v.56 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.55, !dbg !9
  %v.57 = bitcast <2 x float> %v.54 to <2 x i32>, !dbg !9
  store <2 x i32> %v.57, ptr addrspace(3) %v.56, align 8, !dbg !9
  %v.58 = insertelement <2 x float> poison, float %v.33, i32 0, !dbg !9
  %v.59 = insertelement <2 x float> %v.58, float %v.34, i32 1, !dbg !9
  %v.60 = xor i32 %v.52, 32, !dbg !9
  %v.61 = add i32 %v.60, %v.45, !dbg !9
  %v.62 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.61, !dbg !9
  %v.63 = bitcast <2 x float> %v.59 to <2 x i32>, !dbg !9
  store <2 x i32> %v.63, ptr addrspace(3) %v.62, align 8, !dbg !9
  %v.64 = insertelement <2 x float> poison, float %v.35, i32 0, !dbg !9
  %v.65 = insertelement <2 x float> %v.64, float %v.36, i32 1, !dbg !9
  %v.66 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.55, !dbg !9
  %v.67 = getelementptr i8, ptr addrspace(3) %v.66, i32 512, !dbg !9
  %v.68 = bitcast <2 x float> %v.65 to <2 x i32>, !dbg !9
  store <2 x i32> %v.68, ptr addrspace(3) %v.67, align 8, !dbg !9
  %v.69 = insertelement <2 x float> poison, float %v.37, i32 0, !dbg !9
  %v.70 = insertelement <2 x float> %v.69, float %v.38, i32 1, !dbg !9
  %v.71 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.61, !dbg !9
  %v.72 = getelementptr i8, ptr addrspace(3) %v.71, i32 512, !dbg !9
  %v.73 = bitcast <2 x float> %v.70 to <2 x i32>, !dbg !9
  store <2 x i32> %v.73, ptr addrspace(3) %v.72, align 8, !dbg !9
  call void asm sideeffect "fence.proxy.async.shared::cta;", "~{memory}"() nounwind convergent, !dbg !9
  call void @llvm.nvvm.bar.warp.sync(i32 -1), !dbg !9
  %v.74 = and i32 %v.44, 3, !dbg !9
  %v.75 = shl i32 %v.74, 4, !dbg !9
  %v.76 = icmp ult i32 %v.75, %d_size0, !dbg !9
  %v.77 = and i32 %v.1, 31, !dbg !9
  %v.78 = icmp eq i32 %v.77, 0, !dbg !9
  %v.79 = add i32 %v.3, %v.45, !dbg !9
  %v.80 = and i1 %v.76, %v.40, !dbg !9
  %v.81 = and i1 %v.80, %v.78, !dbg !9
  br i1 %v.81, label %then.82, label %after.82, !dbg !9
then.82:
  call void asm sideeffect "cp.async.bulk.tensor.2d.global.shared::cta.tile.bulk_group [$1, {$2, $3}], [$0];", "r,l,r,r,~{memory}"(i32 %v.79, ptr %d_data_map, i32 0, i32 %v.75) nounwind convergent, !dbg !9
  br label %after.82
after.82:
  call void asm sideeffect "cp.async.bulk.commit_group;", "~{memory}"() nounwind convergent, !dbg !9
  call void asm sideeffect "cp.async.bulk.wait_group.read 0;", "~{memory}"() nounwind convergent, !dbg !9
  ret void
}

declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()
declare i32 @llvm.nvvm.shfl.sync.idx.i32(i32, i32, i32, i32)
declare void @llvm.nvvm.bar.warp.sync(i32)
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
