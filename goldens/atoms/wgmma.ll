; atom for sm_90
target triple = "nvptx64-nvidia-cuda"

@__lds = external addrspace(3) global [0 x i8], align 1024

define ptx_kernel void @atom(ptr addrspace(1) %a, i32 %a_size0, i32 %a_size1, i64 %a_stride0, i64 %a_stride1, ptr addrspace(1) %b, i32 %b_size0, i32 %b_size1, i64 %b_stride0, i64 %b_stride1, ptr addrspace(1) %d, i32 %d_size0, i32 %d_size1, i64 %d_stride0, i64 %d_stride1, ptr byval([128 x i8]) align 64 "nvvm.grid_constant" %a_data_map, ptr byval([128 x i8]) align 64 "nvvm.grid_constant" %b_data_map, ptr byval([128 x i8]) align 64 "nvvm.grid_constant" %d_data_map) #0 !dbg !4 {
entry.0:
  %v.1 = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %v.2 = icmp eq i32 %v.1, 127, !dbg !6
  br i1 %v.2, label %then.3, label %after.3, !dbg !6
then.3:
  call void asm sideeffect "prefetch.tensormap [$0];", "l,~{memory}"(ptr %a_data_map) nounwind convergent, !dbg !6
  call void asm sideeffect "prefetch.tensormap [$0];", "l,~{memory}"(ptr %b_data_map) nounwind convergent, !dbg !6
  call void asm sideeffect "prefetch.tensormap [$0];", "l,~{memory}"(ptr %d_data_map) nounwind convergent, !dbg !6
  br label %after.3
after.3:
  %v.4 = call i32 @llvm.nvvm.shfl.sync.idx.i32(i32 -1, i32 %v.1, i32 0, i32 31)
  %v.5 = ptrtoint ptr addrspace(3) @__lds to i32, !dbg !7
  %v.6 = add i32 %v.5, 2560, !dbg !7
  %v.7 = icmp eq i32 %v.1, 0, !dbg !7
  br i1 %v.7, label %then.8, label %after.8, !dbg !7
then.8:
  call void asm sideeffect "mbarrier.init.shared::cta.b64 [$0], $1;", "r,r,~{memory}"(i32 %v.6, i32 2) nounwind convergent, !dbg !7
  br label %after.8
after.8:
  call void asm sideeffect "fence.proxy.async.shared::cta;", "~{memory}"() nounwind convergent, !dbg !7
  call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0), !dbg !7
  br i1 %v.7, label %then.9, label %after.9, !dbg !7
then.9:
  call void asm sideeffect "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;", "r,r,~{memory}"(i32 %v.6, i32 2048) nounwind convergent, !dbg !7
  call void asm sideeffect "cp.async.bulk.tensor.2d.shared::cluster.global.tile.mbarrier::complete_tx::bytes [$0], [$1, {$2, $3}], [$4];", "r,l,r,r,r,~{memory}"(i32 %v.5, ptr %a_data_map, i32 0, i32 0, i32 %v.6) nounwind convergent, !dbg !7
  br label %after.9
after.9:
  br i1 %v.7, label %then.10, label %after.10, !dbg !8
then.10:
  call void asm sideeffect "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;", "r,r,~{memory}"(i32 %v.6, i32 512) nounwind convergent, !dbg !8
  %v.11 = add i32 %v.5, 2048, !dbg !8
  call void asm sideeffect "cp.async.bulk.tensor.2d.shared::cluster.global.tile.mbarrier::complete_tx::bytes [$0], [$1, {$2, $3}], [$4];", "r,l,r,r,r,~{memory}"(i32 %v.11, ptr %b_data_map, i32 0, i32 0, i32 %v.6) nounwind convergent, !dbg !8
  br label %after.10
after.10:
  call void asm sideeffect "{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [$0], $1; @!p bra again; }", "r,r,~{memory}"(i32 %v.6, i32 0) nounwind convergent, !dbg !7
  call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0), !dbg !7
  call void asm sideeffect "wgmma.fence.sync.aligned;", "~{memory}"() nounwind convergent, !dbg !9
  %v.12 = lshr i32 %v.5, 4, !dbg !9
  %v.13 = zext i32 %v.12 to i64, !dbg !9
  %v.14 = add i64 %v.13, -4611685949707845632, !dbg !9
  %v.15 = add i64 %v.13, -4611685949707845504, !dbg !9
  %v.16 = call {float, float, float, float, float, float, float, float} asm sideeffect "wgmma.mma_async.sync.aligned.m64n16k16.f32.bf16.bf16 {$0, $1, $2, $3, $4, $5, $6, $7}, $16, $17, 0, 1, 1, 0, 0;", "=f,=f,=f,=f,=f,=f,=f,=f,0,1,2,3,4,5,6,7,l,l,~{memory}"(float poison, float poison, float poison, float poison, float poison, float poison, float poison, float poison, i64 %v.14, i64 %v.15) nounwind convergent, !dbg !9
  %v.17 = extractvalue {float, float, float, float, float, float, float, float} %v.16, 0, !dbg !9
  %v.18 = extractvalue {float, float, float, float, float, float, float, float} %v.16, 1, !dbg !9
  %v.19 = extractvalue {float, float, float, float, float, float, float, float} %v.16, 2, !dbg !9
  %v.20 = extractvalue {float, float, float, float, float, float, float, float} %v.16, 3, !dbg !9
  %v.21 = extractvalue {float, float, float, float, float, float, float, float} %v.16, 4, !dbg !9
  %v.22 = extractvalue {float, float, float, float, float, float, float, float} %v.16, 5, !dbg !9
  %v.23 = extractvalue {float, float, float, float, float, float, float, float} %v.16, 6, !dbg !9
  %v.24 = extractvalue {float, float, float, float, float, float, float, float} %v.16, 7, !dbg !9
  call void asm sideeffect "wgmma.commit_group.sync.aligned;", "~{memory}"() nounwind convergent, !dbg !9
  call void asm sideeffect "wgmma.wait_group.sync.aligned 0;", "~{memory}"() nounwind convergent, !dbg !9
  %v.25 = call float asm sideeffect "", "=f,0"(float %v.17) nounwind convergent, !dbg !9
  %v.26 = call float asm sideeffect "", "=f,0"(float %v.18) nounwind convergent, !dbg !9
  %v.27 = call float asm sideeffect "", "=f,0"(float %v.19) nounwind convergent, !dbg !9
  %v.28 = call float asm sideeffect "", "=f,0"(float %v.20) nounwind convergent, !dbg !9
  %v.29 = call float asm sideeffect "", "=f,0"(float %v.21) nounwind convergent, !dbg !9
  %v.30 = call float asm sideeffect "", "=f,0"(float %v.22) nounwind convergent, !dbg !9
  %v.31 = call float asm sideeffect "", "=f,0"(float %v.23) nounwind convergent, !dbg !9
  %v.32 = call float asm sideeffect "", "=f,0"(float %v.24) nounwind convergent, !dbg !9
  call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0), !dbg !7
  br i1 %v.7, label %then.33, label %after.33, !dbg !7
then.33:
  call void asm sideeffect "mbarrier.inval.shared::cta.b64 [$0];", "r,~{memory}"(i32 %v.6) nounwind convergent, !dbg !7
  br label %after.33
after.33:
  %v.34 = icmp ult i32 0, %d_size1, !dbg !6
  %v.35 = lshr i32 %v.1, 2, !dbg !6
  %v.36 = and i32 %v.35, 7, !dbg !6
  %v.37 = and i32 %v.1, 3, !dbg !6
  call void asm sideeffect "cp.async.bulk.wait_group.read 0;", "~{memory}"() nounwind convergent, !dbg !6
  call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0), !dbg !6
  %v.38 = lshr i32 %v.4, 5, !dbg !6
  %v.39 = shl i32 %v.38, 10, !dbg !6
  %v.40 = shl i32 %v.37, 3, !dbg !6
  %v.41 = shl i32 %v.36, 6, !dbg !6
  %v.42 = add i32 %v.40, %v.41, !dbg !6
  %v.43 = lshr i32 %v.1, 3, !dbg !6
  %v.44 = and i32 %v.43, 3, !dbg !6
  %v.45 = shl i32 %v.44, 4, !dbg !6
  %v.46 = xor i32 %v.42, %v.45, !dbg !6
  %v.47 = insertelement <2 x float> poison, float %v.25, i32 0, !dbg !6
  %v.48 = insertelement <2 x float> %v.47, float %v.26, i32 1, !dbg !6
  %v.49 = add i32 %v.46, %v.39, !dbg !6
  %v.50 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.49, !dbg !6
  %v.51 = bitcast <2 x float> %v.48 to <2 x i32>, !dbg !6
  store <2 x i32> %v.51, ptr addrspace(3) %v.50, align 8, !dbg !6
  %v.52 = insertelement <2 x float> poison, float %v.29, i32 0, !dbg !6
  %v.53 = insertelement <2 x float> %v.52, float %v.30, i32 1, !dbg !6
  %v.54 = xor i32 %v.46, 32, !dbg !6
  %v.55 = add i32 %v.54, %v.39, !dbg !6
  %v.56 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.55, !dbg !6
  %v.57 = bitcast <2 x float> %v.53 to <2 x i32>, !dbg !6
  store <2 x i32> %v.57, ptr addrspace(3) %v.56, align 8, !dbg !6
  %v.58 = insertelement <2 x float> poison, float %v.27, i32 0, !dbg !6
  %v.59 = insertelement <2 x float> %v.58, float %v.28, i32 1, !dbg !6
  %v.60 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.49, !dbg !6
  %v.61 = getelementptr i8, ptr addrspace(3) %v.60, i32 512, !dbg !6
  %v.62 = bitcast <2 x float> %v.59 to <2 x i32>, !dbg !6
  store <2 x i32> %v.62, ptr addrspace(3) %v.61, align 8, !dbg !6
  %v.63 = insertelement <2 x float> poison, float %v.31, i32 0, !dbg !6
  %v.64 = insertelement <2 x float> %v.63, float %v.32, i32 1, !dbg !6
  %v.65 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.55, !dbg !6
  %v.66 = getelementptr i8, ptr addrspace(3) %v.65, i32 512, !dbg !6
  %v.67 = bitcast <2 x float> %v.64 to <2 x i32>, !dbg !6
  store <2 x i32> %v.67, ptr addrspace(3) %v.66, align 8, !dbg !6
  call void asm sideeffect "fence.proxy.async.shared::cta;", "~{memory}"() nounwind convergent, !dbg !6
  call void @llvm.nvvm.bar.warp.sync(i32 -1), !dbg !6
  %v.68 = and i32 %v.38, 3, !dbg !6
  %v.69 = shl i32 %v.68, 4, !dbg !6
  %v.70 = icmp ult i32 %v.69, %d_size0, !dbg !6
  %v.71 = and i32 %v.1, 31, !dbg !6
  %v.72 = icmp eq i32 %v.71, 0, !dbg !6
  %v.73 = add i32 %v.5, %v.39, !dbg !6
  %v.74 = and i1 %v.70, %v.34, !dbg !6
  %v.75 = and i1 %v.74, %v.72, !dbg !6
  br i1 %v.75, label %then.76, label %after.76, !dbg !6
then.76:
  call void asm sideeffect "cp.async.bulk.tensor.2d.global.shared::cta.tile.bulk_group [$1, {$2, $3}], [$0];", "r,l,r,r,~{memory}"(i32 %v.73, ptr %d_data_map, i32 0, i32 %v.69) nounwind convergent, !dbg !6
  br label %after.76
after.76:
  call void asm sideeffect "cp.async.bulk.commit_group;", "~{memory}"() nounwind convergent, !dbg !6
  call void asm sideeffect "cp.async.bulk.wait_group.read 0;", "~{memory}"() nounwind convergent, !dbg !6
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
!6 = !DILocation(line: 10, column: 5, scope: !4)
!7 = !DILocation(line: 8, column: 9, scope: !4)
!8 = !DILocation(line: 9, column: 9, scope: !4)
!9 = !DILocation(line: 10, column: 25, scope: !4)
