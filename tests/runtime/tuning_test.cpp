#include "planning/families.h"
#include "tests/runtime/support.h"
#include "tools/tune/table_file.h"
#include "tools/tune/tuner.h"

#include <filesystem>
#include <fstream>
#include <thread>
#include <unistd.h>

namespace sylvite::oracle {
namespace {

namespace fs = std::filesystem;

const std::string ampere = "sm_80.128x128x32_s4_w2x2";
/// As format 1 was first written. It must open in every later release.
const std::string first_format =
    "sylvite-tuning 1\n"
    "# gpu      kernel                        problem       variant                   us     default's\n"
    "sm_90x132  sylvite_matmul_bf16_bf16.out  16x4096x4096  sm_80.128x128x32_s4_w2x2  9.10   9.80\n"
    "end\n";

struct Tuning {
    const fs::path folder = fs::temp_directory_path() / ("sylvite-tuning-" + std::to_string(getpid()));
    const fs::path file = folder / "my table.tuning";
    Device device = planning::typical_device(90);
    AnyCall call = product_in("bf16", 1, 4096, 4096);
    std::vector<std::string> warnings;
    std::ostringstream progress;

    Tuning() {
        fs::create_directories(folder);
        sylvite_set_log(
            [](const char *line, void *to) { static_cast<std::vector<std::string> *>(to)->emplace_back(line); },
            &warnings);
    }
    Tuning(const Tuning &) = delete;
    Tuning &operator=(const Tuning &) = delete;
    ~Tuning() {
        sylvite_set_log(nullptr, nullptr);
        sylvite_load_tuning(nullptr);
        std::error_code ignored;
        fs::remove_all(folder, ignored);
    }

    static sylvite_status set(const std::string &text) { return sylvite_set_tuning(text.data(), text.size()); }

    static std::string edited(const std::string &from, const std::string &to) {
        return std::string(first_format).replace(first_format.find(from), from.size(), to);
    }

    std::string choice_for(int64_t m, const std::string &forced = "", bool batch_invariant = false) {
        call.as<Product>()->m = m;
        Choice choice;
        Options options = forced.empty() ? Options() : forcing(forced);
        std::tie(options.dry_run, options.choice, options.batch_invariant) =
            std::tuple(&device, &choice, batch_invariant);
        BoundCall(*call).launch(options);
        return choice.variant;
    }

    tune::Job job(int64_t m, const std::vector<bench::VariantTime> &times) {
        return {"job", [this, m](const std::string &variant) { choice_for(m, variant); },
                [times] { return times.empty() ? throw std::runtime_error("interrupted") : times; }};
    }
};

TEST_CASE_METHOD(Tuning, "a table decides its own shapes, and no others") {
    const std::string usual = choice_for(16), other = choice_for(17);
    REQUIRE(set(first_format) == SYLVITE_OK);
    CHECK(choice_for(16) == ampere);
    CHECK(choice_for(17) == other);
    CHECK(choice_for(16, usual) == usual);
    CHECK(choice_for(16, "", true) != ampere);
    REQUIRE(sylvite_load_tuning(nullptr) == SYLVITE_OK);
    CHECK(choice_for(16) == usual);
    CHECK(warnings.empty());
}

TEST_CASE_METHOD(Tuning, "an entry names its epilogue by the condition's text") {
    REQUIRE(set("sylvite-tuning 1\n"
                "sm_90x132 sylvite_linear_bf16_bf16.out 16x4096x4096,when:activation==2&&!has_residual " +
                ampere + " 9.10 9.80\nend\n") == SYLVITE_OK);
    call = product_in("bias", 1, 4096, 4096);
    call.as<Product>()->bias_type = 0;
    CHECK(choice_for(16) != ampere);
    call.as<Product>()->activation = SYLVITE_GELU;
    CHECK(choice_for(16) == ampere);
}

TEST_CASE_METHOD(Tuning, "a table survives an editor") {
    std::string text = "\xef\xbb\xbf\r\n# mine\r\n";
    for (const char c : first_format) text += c == '\n' ? " \r\n" : c == ' ' ? "\t" : std::string(1, c);
    CHECK(runtime::parse_tuning(text, "") == runtime::parse_tuning(first_format, ""));
    CHECK(runtime::parse_tuning(runtime::print_tuning(runtime::parse_tuning(text, "")), "").size() == 1);
}

TEST_CASE_METHOD(Tuning, "a damaged table is refused whole, and the one in use stays") {
    REQUIRE(set(first_format) == SYLVITE_OK);
    for (const auto &[text, message] : std::vector<std::pair<std::string, std::string>>{
             {"", "text:1: it is empty"},
             {"m,n,k\n", "this is no tuning table"},
             {edited("tuning 1", "tuning 2"), "the format is 2, but this release reads only format 1"},
             {edited("end\n", ""), "cut short"},
             {edited("9.10", "quick"), "text:3: the time is \"quick\""},
             {edited("9.10", ""), "5 columns, but an entry has 6"},
             {edited("9.10", std::string(1, '\0')), "not ASCII text"},
             {first_format + "more\n", "only comments may follow"},
             {first_format + std::string(size_t{16} << 20, '\n'), "but the limit is 16777216"}}) {
        CHECK(set(text) != SYLVITE_OK);
        CHECK_THAT(sylvite_last_error(), ContainsSubstring(message));
    }
    for (size_t length = 0; length + 1 < first_format.size(); length++)
        CHECK(set(first_format.substr(0, length)) != SYLVITE_OK);
    CHECK(sylvite_load_tuning(folder.c_str()) == SYLVITE_INVALID_ARGUMENT);
    CHECK(sylvite_load_tuning(file.c_str()) == SYLVITE_INVALID_ARGUMENT);
    CHECK_THAT(sylvite_last_error(), ContainsSubstring("my table.tuning"));
    CHECK(choice_for(16) == ampere);
}

TEST_CASE_METHOD(Tuning, "no random damage to a table makes a call fail") {
    std::minstd_rand random(1);
    for (int i = 0; i < 2000; i++) {
        std::string text = first_format;
        for (unsigned edits = 1 + random() % 3; edits > 0; edits--)
            text[random() % text.size()] = random() % 2 == 0 ? "0/xw 9\n"[random() % 7] : static_cast<char>(random());
        if (set(text) == SYLVITE_OK) CHECK(choice_for(16).starts_with("sm_"));
    }
}

TEST_CASE_METHOD(Tuning, "a stale entry gives one warning, and the default") {
    const std::string usual = choice_for(16);
    for (const auto &[text, message] : std::vector<std::pair<std::string, std::string>>{
             {edited("s4_w2x2", "s9"), "is stale: this build has no variant sm_80.128x128x32_s9"},
             {edited("w2x2", "w2x2/3x1"), "is stale: the split is 3x1"},
             {edited("sm_90x132", "sm_80x108"), "is for sm_80x108, and has nothing for this GPU"}}) {
        warnings.clear();
        REQUIRE(set(text) == SYLVITE_OK);
        CHECK((choice_for(16) == usual && choice_for(16) == usual));
        REQUIRE(warnings.size() == 1);
        CHECK_THAT(warnings[0], ContainsSubstring(message));
    }
}

TEST_CASE_METHOD(Tuning, "the tuner keeps the quickest right variant, or the default if that is as quick") {
    const std::string usual = choice_for(2);
    CHECK(!tune::tune({job(1, {{"", 10}, {usual, 1, false}, {ampere, 5}}), job(2, {{"", 10}, {ampere, 9.95}})}, file,
                      false, progress));
    CHECK_THAT(progress.str(),
               ContainsSubstring("[2/2] job: 10.00 us") && ContainsSubstring("WRONG RESULT from " + usual));
    REQUIRE(sylvite_load_tuning(file.c_str()) == SYLVITE_OK);
    CHECK((choice_for(1) == ampere && choice_for(2) == usual));
}

TEST_CASE_METHOD(Tuning, "an interrupted run keeps what it measured, and can be resumed") {
    std::ofstream(file) << first_format;
    CHECK_THROWS_WITH(tune::tune({job(1, {{"", 10}}), job(2, {})}, file, false, progress), "interrupted");
    CHECK(tune::read_existing(file).size() == 2);
    CHECK(tune::tune({job(1, {}), job(2, {{"", 10}})}, file, true, progress));
    CHECK(tune::read_existing(file).size() == 3);
    CHECK(std::distance(fs::directory_iterator(folder), {}) == 1);
}

TEST_CASE_METHOD(Tuning, "the tuner overwrites nothing but a table, and fails before it measures") {
    std::ofstream(file) << "my notes\n";
    CHECK_THROWS_WITH(tune::tune({job(1, {})}, file, false, progress), ContainsSubstring("no tuning table"));
    CHECK(fs::file_size(file) == 9);
    CHECK_THROWS_WITH(tune::tune({job(1, {})}, folder / "none/table", false, progress),
                      ContainsSubstring("can't write"));
}

TEST_CASE_METHOD(Tuning, "tuners that share a file lose none of each other's entries") {
    {
        std::vector<std::jthread> threads;
        threads.reserve(4);
        for (int thread = 0; thread < 4; thread++)
            threads.emplace_back([&, thread] {
                for (int i = 0; i < 5; i++)
                    tune::merge_into(file, {{{"gpu", "site", std::to_string(thread * 5 + i)}, {"variant"}}});
            });
    }
    CHECK(tune::read_existing(file).size() == 20);
}

} // namespace
} // namespace sylvite::oracle
