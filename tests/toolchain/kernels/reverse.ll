; Reverses 256 floats through LDS and scales them. No data layout, and locations that emit nothing.
target triple = "amdgcn-amd-amdhsa"

@tile = internal addrspace(3) global [256 x float] poison, align 16

define amdgpu_kernel void @reverse(ptr addrspace(1) %data, float %factor, i64 %first) #0 !dbg !3 {
  %lane = call i32 @llvm.amdgcn.workitem.id.x(), !dbg !5
  %row = getelementptr float, ptr addrspace(1) %data, i64 %first
  %element = getelementptr float, ptr addrspace(1) %row, i32 %lane
  %value = load float, ptr addrspace(1) %element, !dbg !5
  %mine = getelementptr float, ptr addrspace(3) @tile, i32 %lane
  store float %value, ptr addrspace(3) %mine
  fence syncscope("workgroup") release
  call void @llvm.amdgcn.s.barrier()
  fence syncscope("workgroup") acquire
  %mirror = sub i32 255, %lane
  %theirs = getelementptr float, ptr addrspace(3) @tile, i32 %mirror
  %other = load float, ptr addrspace(3) %theirs
  %scaled = fmul float %other, %factor, !dbg !5
  store float %scaled, ptr addrspace(1) %element
  ret void
}

declare i32 @llvm.amdgcn.workitem.id.x()
declare void @llvm.amdgcn.s.barrier()

attributes #0 = { nounwind "amdgpu-flat-work-group-size"="256,256" "amdgpu-no-implicitarg-ptr" }

!llvm.dbg.cu = !{!0}
!llvm.module.flags = !{!2}
!0 = distinct !DICompileUnit(language: DW_LANG_Python, file: !1, emissionKind: NoDebug)
!1 = !DIFile(filename: "reverse.py", directory: "")
!2 = !{i32 2, !"Debug Info Version", i32 3}
!3 = distinct !DISubprogram(name: "reverse", file: !1, line: 1, type: !4, spFlags: DISPFlagDefinition, unit: !0)
!4 = !DISubroutineType(types: !{})
!5 = !DILocation(line: 2, column: 5, scope: !3)
