# The one list of shipped pipelines. It drives the build, the dispatch tables, the tests and the tools.
#     ship(<library> <pipeline> <generator> [<parameter>=<value>...])

set(bf16 bfloat16)
set(f16 float16)
set(f32 float32)
set(fp8 uint8)
# Where the format is chosen at run time, only the width is a type.
set(bits_8 uint8)
set(bits_16 uint16)
set(bits_32 float32)

foreach(in bf16 f16)
    foreach(out bf16 f16 f32)
        ship(matmul matmul_${in}_${out} matmul a.type=${${in}} b.type=${${in}} out.type=${${out}})
    endforeach()
    foreach(out ${in} f32)
        ship(linear linear_${in}_${out} linear x.type=${${in}} weight.type=${${in}}
             bias.type=${${out}} residual.type=${${out}} out.type=${${out}})
    endforeach()
endforeach()

foreach(bits 8 16 32)
    foreach(scaling rows blocks groups)
        ship(scaled_mm scaled_mm_fp8_${scaling}_${bits} scaled_mm a.type=uint8 scaling=${scaling} out.type=${bits_${bits}})
    endforeach()
    foreach(scaling rows groups)
        ship(scaled_mm scaled_mm_bf16_${scaling}_${bits} scaled_mm a.type=bfloat16 scaling=${scaling} out.type=${bits_${bits}})
    endforeach()
endforeach()
