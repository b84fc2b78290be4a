#!/usr/bin/env bash
# Fetches what is missing, and builds the libraries, the tools and the Python package in build/.
#     scripts/build.sh [--sm SM]... [PIPELINE]... [-DVARIABLE=VALUE]...
# By default it builds every pipeline for every SM. In a pipeline's name, * stands for anything.
source "$(dirname "$0")/setup.sh"

refuse() { echo "scripts/build.sh: $*" >&2 && exit 2; }

sms=() names=() options=()
while [ $# -gt 0 ]; do
    case $1 in
    --sm=*) sms+=("${1#*=}") ;;
    --sm) sms+=("${2:-}") && { shift || true; } ;;
    -[DU]*) options+=("$1") ;;
    -* | *[!a-z0-9_*]* | "") refuse "\"$1\" is neither --sm, nor a CMake variable, nor a pipeline's name" ;;
    *) names+=("${1#sylvite_}") ;;
    esac
    shift || true
done
for sm in "${sms[@]}"; do
    [[ ${sm#sm_} =~ ^(80|86|87|89|90a|100f|120f)$ ]] || refuse "--sm is \"$sm\", but must be 80, 86, 87, 89, 90a, 100f or 120f"
done

fetch_json
fetch_torch
choice=(-USYLVITE_SMS -USYLVITE_PIPELINES -DSYLVITE_BUILD_BENCH=ON -DSYLVITE_TORCH_PYTHON="$deps/torch/bin/python")
[ ${#sms[@]} = 0 ] || choice+=("-DSYLVITE_SMS=$(IFS=';' && echo "${sms[*]#sm_}")")
[ ${#names[@]} = 0 ] || choice+=("-DSYLVITE_PIPELINES=^($(IFS='|' && echo "${names[*]//\*/.*}"))$")
[ -f build/CMakeCache.txt ] || choice+=(-DSYLVITE_BUILD_TESTS=OFF)
configure "${choice[@]}" "${options[@]}"

known=build/generators/pipelines.txt
for name in "${names[@]}"; do
    grep -qx "${name//\*/.*}" $known || refuse "no pipeline is called \"$name\"; there are: $(paste -sd' ' $known)"
done
build --target sylvite_cli sylvite_bench sylvite_estimates sylvite_python sylvite_generator_main sylvite_autoscheduler
