// The C++ layer allocates nothing per query, row or cell. Only its allocations go through
// operator new, so the library's own are not counted.

#include "asyncpool.hpp"

#include <cstdio>

static std::size_t allocation_count = 0;

void *operator new(std::size_t size) {
    ++allocation_count;
    if (void *memory = std::malloc(size))
        return memory;
    throw std::bad_alloc();
}
// Not inlined, or the compiler warns about free() on memory from `new`.
[[gnu::noinline]] void operator delete(void *memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void *memory, std::size_t) noexcept { std::free(memory); }

int main() {
    apool::Pool pool(std::getenv("ASYNCPOOL_TEST_URL"));
    apool::Owner owner(pool);
    const std::string long_text(100, 'x');
    const char *sql = "SELECT ? AS a_name_too_long_for_a_small_string, ?";
    const apool::Statement statement = pool.prepare(sql);
    std::size_t sum = 0;
    const auto read = [&sum](apool::Result &result) {
        for (const auto [number, text] : result.rows<std::size_t, std::string_view>())
            sum += number + text.size();
        sum += result.one().get<std::size_t>("a_name_too_long_for_a_small_string");
    };

    allocation_count = 0;
    pool.async_query(sql, 1, long_text, read);
    owner.async_query(statement, 1, long_text, read);
    pool.submit(apool::Transaction().add(sql, 1, long_text), read);
    apool::Result queued = pool.future(sql, 1, long_text).get();
    read(queued);
    apool::Result blocking = pool.query(sql, 1, long_text);
    read(blocking);
    const std::size_t without_captures = allocation_count;
    pool.async_query(sql, 1, long_text, [&sum, read](apool::Result &result) {
        read(result);
        ++sum;
    });
    pool.close();

    std::printf("allocations: %zu, and %zu with a large capture\n", without_captures,
                allocation_count);
    return without_captures == 0 && allocation_count == 1 && sum == 6 * 102 + 1 ? 0 : 1;
}
