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

# The common types get every variant.
function(variants_if)
    set(variants variants=few PARENT_SCOPE)
    if(${ARGN})
        set(variants variants=all PARENT_SCOPE)
    endif()
endfunction()

foreach(in bf16 f16)
    foreach(out bf16 f16 f32)
        variants_if(in STREQUAL out)
        ship(matmul matmul_${in}_${out} matmul ${variants} a.type=${${in}} b.type=${${in}} out.type=${${out}})
        if(in STREQUAL out OR out MATCHES 32)
            ship(linear linear_${in}_${out} linear ${variants} x.type=${${in}} weight.type=${${in}}
                 bias.type=${${out}} residual.type=${${out}} out.type=${${out}})
        endif()
    endforeach()
endforeach()

foreach(bits 16 8 32)
    foreach(scaling rows blocks groups)
        variants_if(bits EQUAL 16 AND NOT scaling MATCHES groups)
        set(parameters ${variants} scaling=${scaling} out.type=${bits_${bits}})
        ship(scaled_mm scaled_mm_fp8_${scaling}_${bits} scaled_mm a.type=uint8 ${parameters})
        if(NOT scaling MATCHES blocks)
            ship(scaled_mm scaled_mm_bf16_${scaling}_${bits} scaled_mm a.type=bfloat16 ${parameters})
        endif()
    endforeach()
endforeach()
