# The one list of shipped pipelines. It drives the build, the dispatch tables, the tests and the tools.
#     ship(<library> <pipeline> <generator> [<parameter>=<value>...])

# Each library has a file of its name in runtime/ops/.
set(libraries matmul linear gated_linear scaled_mm reduce softmax norm quantize gated_linear_quantize four_bit
    attention loss experts route grouped_mm)

set(bf16 bfloat16)
set(f16 float16)
set(f32 float32)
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

foreach(in bf16 f16)
    set(operands x.type=${${in}} weight.type=${${in}})
    ship(loss linear_cross_entropy_${in} linear_cross_entropy ${operands})
    ship(loss logit_gradients_${in} logit_gradients ${operands} out.type=${${in}})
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

function(gated_types x weight out)
    set(types x.type=${x} gate.type=${weight} up.type=${weight} gate_bias.type=${out} up_bias.type=${out} out.type=${out}
        PARENT_SCOPE)
endfunction()

foreach(in bf16 f16)
    gated_types(${${in}} ${${in}} ${${in}})
    ship(gated_linear gated_linear_${in}_${in} gated_linear ${types})
endforeach()
foreach(scaling rows blocks groups)
    variants_if(NOT scaling MATCHES groups)
    gated_types(uint8 uint8 uint16)
    ship(gated_linear gated_linear_fp8_${scaling} gated_linear ${variants} scaling=${scaling} ${types})
    if(NOT scaling MATCHES blocks)
        gated_types(bfloat16 uint8 uint16)
        ship(gated_linear gated_linear_bf16_${scaling} gated_linear scaling=${scaling} ${types})
    endif()
endforeach()

set(quantizing quantizes=true gate_bias.type=bfloat16 up_bias.type=bfloat16 out.type=uint8)
ship(gated_linear_quantize gated_linear_quantize_bf16 gated_linear ${quantizing}
     x.type=bfloat16 gate.type=bfloat16 up.type=bfloat16)
ship(gated_linear_quantize gated_linear_quantize_fp8 gated_linear ${quantizing} scaling=blocks
     x.type=uint8 gate.type=uint8 up.type=uint8)

macro(ship_4bit_layers name x scales)
    ship(four_bit linear_4bit_${name} linear_4bit x.type=${x} scales.type=${scales} bias.type=${x} residual.type=${x}
         out.type=${x})
    ship(four_bit gated_linear_4bit_${name} gated_linear_4bit x.type=${x} gate_scales.type=${scales}
         up_scales.type=${scales} gate_bias.type=${x} up_bias.type=${x} out.type=${x})
endmacro()
ship_4bit_layers(int4_bf16 bfloat16 bfloat16)
ship_4bit_layers(int4_f16 float16 float16)
ship_4bit_layers(mxfp4_bf16 bfloat16 uint8)

foreach(in bf16 f16)
    set(types q.type=${${in}} sinks.type=${${in}} out.type=${${in}})
    ship(attention attention_${in} attention ${types} k.type=${${in}} v.type=${${in}} mask.type=${${in}})
    ship(attention paged_attention_${in}_16 paged_attention ${types} k_pages.type=${${in}} v_pages.type=${${in}})
    ship(attention paged_attention_${in}_8 paged_attention ${types} k_pages.type=uint8 v_pages.type=uint8)
endforeach()

foreach(in bf16 f16)
    set(types x gate_up down gate_up_bias down_bias weights out)
    list(TRANSFORM types APPEND .type=${${in}})
    ship(experts experts_halves_${in} experts ${types})
    ship(experts experts_interleaved_${in} experts ${types} interleaved=true)

    list(TRANSFORM types REPLACE "^(gate_up|down)\\.type=.*" "\\1.type=uint8")
    list(APPEND types is_narrow=true)
    ship(experts experts_fp8_${in} experts ${types} scale_type=float32)
    ship(experts experts_int4_${in} experts ${types} scale_type=${${in}})
    if(in MATCHES bf16)
        ship(experts experts_mxfp4_${in} experts ${types} scale_type=uint8)
    endif()

    set(types a.type=${${in}} b.type=${${in}} out.type=${${in}})
    ship(grouped_mm grouped_rows_${in} grouped_rows ${types})
    ship(grouped_mm grouped_sums_${in} grouped_sums ${types})
endforeach()
set(types a.type=uint8 b.type=uint8 out.type=uint16)
ship(grouped_mm grouped_rows_fp8_rows grouped_rows ${types} scaling=rows)
ship(grouped_mm grouped_rows_fp8_blocks grouped_rows ${types} scaling=blocks)
ship(grouped_mm grouped_sums_fp8 grouped_sums ${types})

set(dims_tensor 1)
set(dims_row 1)
set(dims_1x128 2)
set(dims_128x128 2)
foreach(bits 16 32 8)
    set(x x.type=${bits_${bits}})
    ship(reduce reduce_sum_${bits} reduce ${x} extreme=false)
    ship(reduce reduce_max_${bits} reduce ${x} extreme=true)
    if(bits EQUAL 8)
        break()
    endif()

    set(out out.type=${bits_${bits}})
    ship(softmax softmax_${bits} softmax ${x} ${out})
    ship(softmax cross_entropy_${bits} cross_entropy logits.type=${bits_${bits}})

    ship(route route_${bits} route logits.type=${bits_${bits}})

    set(weight weight.type=${bits_${bits}})
    set(norm type_of_x=${bits_${bits}} ${x} ${out} ${weight} bias.type=${bits_${bits}})
    ship(norm rms_norm_plain_${bits} norm ${norm} centred=false adds_residual=false)
    ship(norm rms_norm_residual_${bits} norm ${norm} centred=false adds_residual=true)
    ship(norm layer_norm_plain_${bits} norm ${norm} centred=true adds_residual=false)
    ship(norm layer_norm_residual_${bits} norm ${norm} centred=true adds_residual=true)

    foreach(by tensor row 1x128 128x128)
        ship(quantize quantize_${by}_${bits} quantize ${x} ${weight} granularity=${by} scales.dim=${dims_${by}})
    endforeach()
    foreach(by row 1x128)
        set(fused ${x} ${weight} granularity=${by} scales.dim=${dims_${by}} normalises=true)
        ship(quantize rms_norm_quantize_${by}_${bits} quantize ${fused})
        ship(quantize add_rms_norm_quantize_${by}_${bits} quantize ${fused} type_of_x=${bits_${bits}} adds_residual=true)
    endforeach()
    ship(quantize dequantize_${bits} dequantize ${out})

    ship(four_bit quantize_4bit_int4_${bits} quantize_4bit ${x} scales.type=uint16)
    ship(four_bit quantize_4bit_zeros_${bits} quantize_4bit ${x} scales.type=uint16 has_zeros=true)
    ship(four_bit quantize_4bit_mxfp4_${bits} quantize_4bit ${x} scales.type=uint8)
endforeach()
