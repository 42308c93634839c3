// Structs, user types, std::chrono values, containers and named parameters.

#include "support.hpp"

#include <list>
#include <map>

namespace {

/// It has no default constructor.
class Tag {
public:
    explicit Tag(std::string name) : name_(std::move(name)) {}
    const std::string &get_name() const { return name_; }

private:
    std::string name_;
};

enum class Color { red, blue };

struct Item {
    int id;
    std::optional<int> n;
};

struct Mixed {
    std::string text;
    Tag tag;
    std::optional<Tag> missing_tag;
    std::chrono::seconds duration;
    Color color;
    int a, b, c, last;
};

} // namespace

template <> struct apool::Converter<Tag> {
    static std::string to_sql(const Tag &tag) {
        if (tag.get_name().empty())
            throw Error(ASYNCPOOL_ERR_ARGUMENT, "the tag is empty");
        return "#" + tag.get_name();
    }
    static Tag from_sql(const std::string &text) { return Tag(text.substr(1)); }
};

template <> struct apool::Converter<Color> {
    static const char *to_sql(Color color) { return color == Color::red ? "red" : "blue"; }
    static Color from_sql(std::string_view text) noexcept {
        return text == "red" ? Color::red : Color::blue;
    }
};

TEST_CASE_FIXTURE(Database, "rows are read into structs, with user types") {
    const Tag tag(std::string(100, 'x'));
    const auto mixed = admin
                           .query("SELECT 'a', ?, ?, '00:01:30', ?, 1, 2, 3, 4", tag,
                                  std::optional<Tag>(), Color::blue)
                           .one<Mixed>();
    CHECK(mixed.text == "a");
    CHECK(mixed.tag.get_name() == tag.get_name());
    CHECK_FALSE(mixed.missing_tag);
    CHECK(mixed.duration == 90s);
    CHECK((mixed.color == Color::blue && mixed.last == 4));
    CHECK(admin.query("SELECT ?", std::optional(Color::red)).one<std::string>() == "red");
    CHECK_REJECTED(ASYNCPOOL_ERR_NULL, admin.query("SELECT NULL").one<Tag>());
    CHECK(contains(CAPTURE_ERROR(admin.query("SELECT 1, 2, 3").one<Item>()).what(),
                   "the struct has 2 fields, but column_count is 3"));

    Job job("INSERT INTO item VALUES (1, 1)");
    CHECK_REJECTED(ASYNCPOOL_ERR_ARGUMENT, job.add("SELECT ?", Tag("")));
    CHECK_REJECTED(ASYNCPOOL_ERR_ARGUMENT, admin.run(job));
}

TEST_CASE_FIXTURE(Database, "containers are lists and rows, and parameters can have names") {
    admin.execute("INSERT INTO item VALUES ?", std::vector<Item>{{1, 10}, {2, std::nullopt}});
    admin.execute("INSERT INTO item VALUES ?", std::map<int, int>{{3, 30}, {4, 40}});
    admin.execute("INSERT INTO item VALUES ?", std::tuple(5, "50"));
    const auto count = [&](const auto &ids) {
        return admin.query("SELECT COUNT(*) FROM item WHERE id IN (?)", ids).template one<int>();
    };
    const int array[] = {1, 9};
    CHECK(count(std::set{1, 2, 5}) == 3);
    CHECK(count(std::list<std::string>{"3", "4"}) == 2);
    CHECK(count(array) == 1);
    CHECK(count(std::vector<int>()) == 0);
    CHECK(admin.query("SELECT HEX(?)", std::array<unsigned char, 2>{1, 2}).one<std::string>() ==
          "0102");

    const char *sql = "SELECT id, n FROM item WHERE id IN (:ids) AND id > :min ORDER BY id";
    const auto item =
        admin.query(sql, named("min", 1), named("ids", std::vector{1, 2})).one<Item>();
    CHECK((item.id == 2 && !item.n));
    CHECK(contains(CAPTURE_ERROR(admin.query(sql, named("ids", array))).what(), "min"));
}

TEST_CASE_FIXTURE(Database, "std::chrono values are dates and times") {
    using namespace std::chrono;
    using Time = time_point<system_clock, microseconds>;
    const char *sql = "SELECT TIMESTAMPDIFF(MICROSECOND, '1970-01-01', ?), CAST(? AS DATETIME(6))";
    // From the year 1000 to 9999, in steps that reach every month and leap days.
    std::vector<Time> times{Time(-1us), Time(951782400s), Time(4107542400s - 1s)};
    for (Time time(-30610224000s); time < Time(253402300800s); time += 24h * 16411 + 1234567us)
        times.push_back(time);
    for (const Time time : times) {
        const auto [count, copy] = admin.query(sql, time, time).one<std::int64_t, Time>();
        REQUIRE(count == time.time_since_epoch().count());
        REQUIRE(copy == time);
    }
    CHECK(
        admin.query("SELECT DATE'1970-01-02'").one<system_clock::time_point>().time_since_epoch() ==
        24h);
    CHECK(admin.query("SELECT CAST(? AS TIME(3))", -100h - 50ms).one<milliseconds>() ==
          -100h - 50ms);

    for (const char *text : {"0000-00-00", "2023-02-29", "9999-01-01", "12:00:00", "7", ""})
        CHECK_REJECTED(ASYNCPOOL_ERR_RANGE,
                       admin.query("SELECT ?", text).one<system_clock::time_point>());
    CHECK(contains(CAPTURE_ERROR(admin.query("SELECT TIME'00:00:01.5' AS t").one<seconds>()).what(),
                   "column 0 (t): the requested type cannot represent"));
    CHECK_REJECTED(ASYNCPOOL_ERR_RANGE, admin.query("SELECT ?", Time::max()));
}
