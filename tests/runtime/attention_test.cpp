// What the sweep and the random calls leave out: refusals, empty sizes, limits and invariance.
#include "planning/families.h"
#include "tests/runtime/support.h"
#include "tools/check/attention.h"

namespace sylvite::oracle {
namespace {

using Catch::Matchers::Equals;

TEST_ON_BOTH(extreme_attention, "attention is right on extreme data, with no extras and with all") {
    Random random(1);
    Testbed testbed(memory);
    for (const AnyCall &stated : stated_calls<AttentionCall>()) {
        for (const bool has_extras : {false, true}) {
            AnyCall call = stated;
            AttentionCall &c = *call.as<AttentionCall>();
            std::tie(c.queries, c.keys, c.has_lse) = std::tuple(9, 150, true);
            if (has_extras) c.take_all_extras();
            for (const Data data : extreme_data)
                CHECK_THAT(verify(Case{call, data, static_cast<unsigned>(random.bits())}, testbed), Equals(""));
        }
    }
}

TEST_ON_BOTH(empty_attention, "attention takes no keys, and no queries") {
    Testbed testbed(memory);
    for (const AnyCall &stated : stated_calls<AttentionCall>()) {
        for (const auto &[queries, keys] : {std::pair(3, 0), {0, 5}, {0, 0}}) {
            for (const bool has_extras : {false, true}) {
                AnyCall call = stated;
                AttentionCall &c = *call.as<AttentionCall>();
                std::tie(c.queries, c.keys, c.has_lse) = std::tuple(queries, keys, true);
                if (has_extras) c.take_all_extras();
                CHECK_THAT(verify(Case{call}, testbed), Equals(""));
                CHECK_NOTHROW(dry_run(Case{call}, planning::typical_device(90)));
            }
        }
    }
}

TEST_CASE("attention names a bad argument, and writes nothing") {
    const Array queries = constant(SYLVITE_BF16, {1, 4, 3, 16}, SYLVITE_HOST, 1),
                keys = constant(SYLVITE_BF16, {1, 2, 5, 16}, SYLVITE_HOST, 1);
    Array result(SYLVITE_BF16, {1, 4, 3, 16}, SYLVITE_HOST);
    Tensor q = queries.tensor(), k = keys.tensor(), v = k, out = result.tensor();
    AttentionExtras extras;
    const auto refuses = [&](const char *message) {
        CHECK_THROWS_WITH(attention(q, k, v, out, extras), ContainsSubstring(message));
        CHECK(result.mismatch(Values(result.size(), NAN)).empty());
        std::tie(q, k, v, out) = std::tuple(queries.tensor(), keys.tensor(), keys.tensor(), result.tensor());
        extras = {};
    };
    const auto side = [&](sylvite_type type, std::initializer_list<int64_t> shape) {
        return Tensor(q.data, type, shape, SYLVITE_HOST);
    };
    q.type = SYLVITE_F32;
    refuses("q.type is f32, but must be bf16 or f16");
    v.type = SYLVITE_F16;
    refuses("v.type is f16, but must be bf16");
    k.rank = 3;
    refuses("k.rank is 3, but must be 4");
    q.shape[3] = 12;
    refuses("q.shape is [1, 4, 3, 12], but its head size must be a positive multiple of 8");
    v.shape[3] = 264;
    refuses("the limit of a head size is 256");
    k.shape[3] = 8;
    refuses("k.shape is [1, 2, 5, 8], but must be [1, 2, 5, 16]");
    v.shape[2] = 4;
    refuses("v.shape is [1, 2, 4, 16], but must be [1, 2, 5, 16]");
    q.shape[1] = out.shape[1] = 3;
    refuses("its 2 KV heads must divide q's 3 heads");
    k.shape[1] = v.shape[1] = 0;
    refuses("its 0 KV heads must divide q's 4 heads");
    k.shape[2] = v.shape[2] = (1 << 30) + 1;
    refuses("k.shape[2] is 1073741825, but the limit is 1073741824");
    out.data = q.data;
    refuses("overlaps q");
    extras.window = -1;
    refuses("window is -1, but must be 1 or more");
    extras.scale = NAN;
    refuses("scale is nan, but must be finite");
    extras.softcap = -2;
    refuses("softcap is -2, but must be finite and above 0");
    std::tie(extras.scale, extras.softcap) = std::pair(1e30F, 1e-30F);
    refuses("divided by it must be finite");
    extras.mask = side(SYLVITE_BOOL, {5, 3});
    refuses("mask.shape is [5, 3], but must broadcast to [1, 4, 3, 5]");
    extras.mask = side(SYLVITE_U8, {3, 5});
    refuses("mask.type is u8, but must be bool or bf16 or f32");
    extras.sinks = side(SYLVITE_F32, {2});
    refuses("sinks.shape is [2], but must be [4]");
    extras.lse = side(SYLVITE_F32, {1, 4});
    refuses("lse.shape is [1, 4], but must be [1, 4, 3]");

    Sized<sylvite_attention_args> args;
    std::tie(args.q, args.k, args.v, args.out, args.scale) = std::tuple(&q, &k, &v, &out, 0.5F);
    CHECK_THROWS_WITH(check(sylvite_attention(&args, nullptr)), ContainsSubstring("unless has_scale is set"));
    args.struct_size += 8;
    CHECK_THROWS_WITH(check(sylvite_attention(&args, nullptr)), ContainsSubstring("args.struct_size is"));
}

TEST_CASE("paged attention names a bad argument, and writes nothing") {
    const Array queries = constant(SYLVITE_BF16, {2, 4, 16}, SYLVITE_HOST, 1),
                pages = constant(SYLVITE_BF16, {3, 8, 2, 16}, SYLVITE_HOST, 1),
                numbers = constant(SYLVITE_I32, {2, 3}, SYLVITE_HOST, 1);
    Array result(SYLVITE_BF16, {2, 4, 16}, SYLVITE_HOST);
    const auto side = [&](sylvite_type type, std::initializer_list<int64_t> shape) {
        return Tensor(numbers.tensor().data, type, shape, SYLVITE_HOST);
    };
    Tensor k = pages.tensor(), v = k, table = numbers.tensor(), lengths = side(SYLVITE_I32, {2});
    PagedAttentionExtras extras;
    const auto refuses = [&](const char *message) {
        CHECK_THROWS_WITH(paged_attention(queries.tensor(), k, v, table, lengths, result.tensor(), extras),
                          ContainsSubstring(message));
        CHECK(result.mismatch(Values(result.size(), NAN)).empty());
        std::tie(k, v, table, lengths) =
            std::tuple(pages.tensor(), pages.tensor(), numbers.tensor(), side(SYLVITE_I32, {2}));
        extras = {};
    };
    k.type = SYLVITE_E5M2;
    refuses("k_pages.type is e5m2, but must be bf16 or e4m3");
    v.shape[1] = 4;
    refuses("v_pages.shape is [3, 4, 2, 16], but must be [3, 8, 2, 16]");
    table.type = SYLVITE_I64;
    refuses("page_table.type is i64, but must be i32");
    table.shape[1] = (1 << 27) + 1;
    refuses("a row may cover at most 1073741824 keys");
    lengths.shape[0] = 1;
    refuses("key_lengths.shape is [1], but must be [2]");
    table.shape[0] = lengths.shape[0] = 1;
    refuses("without query_offsets it must have one token for each of page_table's 1 rows");
    extras.query_offsets = lengths;
    refuses("query_offsets.shape is [2], but must be [3]");
    extras.k_scale = extras.v_scale = side(SYLVITE_F32, {1});
    refuses("k_scale is given, but only e4m3 pages take scales");
    k.type = v.type = SYLVITE_E4M3;
    extras.v_scale = side(SYLVITE_F32, {1});
    refuses("v_scale is given alone");
    k.type = v.type = SYLVITE_E4M3;
    extras.k_scale = extras.v_scale = side(SYLVITE_F32, {4});
    refuses("k_scale.shape is [4], but must be [2]");
}

TEST_CASE("paged attention looks for a token's sequence only if it has offsets, among any number") {
    const Device device = planning::typical_device(90);
    for (const int64_t sequences : {1, 100000}) {
        ImaginaryMemory memory;
        const Tensor q = memory.place(SYLVITE_BF16, {sequences, 8, 64}, {}),
                     out = memory.place(SYLVITE_BF16, {sequences, 8, 64}, {}),
                     pages = memory.place(SYLVITE_BF16, {1 << 24, 16, 2, 64}, {}),
                     table = memory.place(SYLVITE_I32, {sequences, 1000}, {}),
                     lengths = memory.place(SYLVITE_I32, {sequences}, {});
        Choice choice;
        Options options;
        std::tie(options.dry_run, options.choice) = std::pair(&device, &choice);
        PagedAttentionExtras extras;
        paged_attention(q, pages, pages, table, lengths, out, extras, options);
        CHECK_THAT(choice.variant, !ContainsSubstring("+"));
        extras.query_offsets = memory.place(SYLVITE_I32, {sequences + 1}, {});
        paged_attention(q, pages, pages, table, lengths, out, extras, options);
        CHECK_THAT(choice.variant, ContainsSubstring("+"));
    }
}

TEST_CASE("paged attention's tiles follow the queries of one sequence, and not of all") {
    const Device device = planning::typical_device(90);
    const auto variant_for = [&](sylvite_type stored, int64_t sequences, int64_t tokens) {
        ImaginaryMemory memory;
        const Tensor q = memory.place(SYLVITE_BF16, {tokens, 32, 128}, {}),
                     pages = memory.place(stored, {1 << 16, 16, 8, 128}, {});
        Choice choice;
        Options options;
        std::tie(options.dry_run, options.choice) = std::pair(&device, &choice);
        PagedAttentionExtras extras;
        extras.query_offsets = memory.place(SYLVITE_I32, {sequences + 1}, {});
        paged_attention(q, pages, pages, memory.place(SYLVITE_I32, {sequences, 256}, {}),
                        memory.place(SYLVITE_I32, {sequences}, {}), memory.place(SYLVITE_BF16, {tokens, 32, 128}, {}),
                        extras, options);
        return std::string(choice.variant);
    };
    CHECK_THAT(variant_for(SYLVITE_E4M3, 200, 200), ContainsSubstring("_streamed/396x2"));
    CHECK_THAT(variant_for(SYLVITE_BF16, 200, 200), ContainsSubstring("_paired/264x2"));
    for (const sylvite_type stored : {SYLVITE_E4M3, SYLVITE_BF16})
        CHECK_THAT(variant_for(stored, 1, 4096), ContainsSubstring("chain_128x"));
}

TEST_CASE("attention in whole tiles keeps nothing in scratch memory that grows with the keys") {
    const Device device = planning::typical_device(90);
    for (AnyCall &call : stated_calls<AttentionCall>()) {
        call.as<AttentionCall>()->keys = 1 << 20;
        CHECK(dry_run({.call = call, .batch_invariant = true}, device).scratch_bytes < 4096);
    }
}

TEST_ON_BOTH(invariant_attention,
             "in the invariant mode, a query's bits depend on neither the batch nor the other queries") {
    constexpr int64_t batch = 3, heads = 4, keys = 700;
    const int64_t queries = memory == SYLVITE_HOST ? 20 : 300;
    Options options;
    options.batch_invariant = true;
    Random random(1);
    for (const int64_t size : {64, 128, 256}) {
        Array q(SYLVITE_BF16, {batch, heads, queries, size}, memory), k(SYLVITE_BF16, {batch, 1, keys, size}, memory),
            v(SYLVITE_BF16, {batch, 1, keys, size}, memory);
        for (Array *each : {&q, &k, &v}) each->fill([&](int64_t) { return random.bell(); });
        for (const int64_t window : {0, 333}) {
            // The last query of the first sequence's first head.
            const auto last_row = [&](int64_t sequences, int64_t count) {
                Tensor some = q.tensor(), own_k = k.tensor(), own_v = v.tensor();
                some.shape[0] = own_k.shape[0] = own_v.shape[0] = sequences;
                some.shape[2] = count;
                some.data = static_cast<uint16_t *>(some.data) + (queries - count) * some.strides[2];
                Array out(SYLVITE_BF16, {sequences, heads, count, size}, memory),
                    lse(SYLVITE_F32, {sequences, heads, count}, memory);
                AttentionExtras extras;
                std::tie(extras.causal, extras.window, extras.lse) = std::tuple(true, window, lse.tensor());
                attention(some, own_k, own_v, out.tensor(), extras, options);
                const Values all = out.values();
                Values row(all.begin() + (count - 1) * size, all.begin() + count * size);
                row.push_back(lse.values()[count - 1]);
                return row;
            };
            const Values alone = last_row(1, 1);
            for (const int64_t count : {int64_t{1}, int64_t{17}, queries}) {
                CAPTURE(size, window, count);
                CHECK(last_row(batch, count) == alone);
            }
        }
    }
}

} // namespace
} // namespace sylvite::oracle
