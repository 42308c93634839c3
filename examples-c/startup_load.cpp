// Start-up: several threads load the world at once with blocking calls. The pool opens as many
// connections as they need, and later closes the idle ones.
//
//   c++ -std=c++17 -pthread startup_load.cpp -lasyncpool && ./a.out mysql://user:password@host/db
//
// It creates the table example_spawn, and drops it at the end.

#include "asyncpool.hpp"

#include <future>
#include <iostream>

namespace {

constexpr std::uint16_t map_count = 4;
constexpr int spawns_per_map = 2500;

struct Spawn {
    std::uint32_t id;
    std::string name;
    float x;
    float y;
    std::optional<std::uint32_t> path;
};

void create_world(apool::Pool &db) {
    db.execute("CREATE TABLE example_spawn (id INT UNSIGNED AUTO_INCREMENT PRIMARY KEY, "
               "map SMALLINT UNSIGNED, name VARCHAR(40), x FLOAT, y FLOAT, path INT UNSIGNED, "
               "INDEX (map))");
    const apool::Statement insert =
        db.prepare("INSERT INTO example_spawn (map, name, x, y, path) VALUES (?, ?, ?, ?, ?)");
    apool::Transaction world;
    for (std::uint16_t map = 0; map < map_count; ++map) {
        for (int n = 0; n < spawns_per_map; ++n) {
            const auto path = n % 10 == 0 ? std::optional(n) : std::nullopt;
            world.add(insert, map, "wolf " + std::to_string(n), n * 0.5, n * 0.25, path);
        }
    }
    db.run(world).check();
}

std::vector<Spawn> load_map(std::uint16_t map) {
    apool::Result result = apool::shared("world").query(
        "SELECT id, name, x, y, path FROM example_spawn WHERE map = ?", map);
    std::vector<Spawn> spawns;
    spawns.reserve(result.row_count());
    for (const apool::Row row : result)
        spawns.push_back({row.get<std::uint32_t>(0), row.get<std::string>(1), row.get<float>(2),
                          row.get<float>(3), row.get<std::optional<std::uint32_t>>(4)});
    return spawns;
}

void run(const char *url) {
    apool::Options options(url);
    options.set("max_connections", map_count).set("max_idle_time", std::chrono::seconds(30));
    apool::define_shared("world", std::move(options));
    create_world(apool::shared("world"));

    std::vector<std::future<std::vector<Spawn>>> map_futures;
    for (std::uint16_t map = 0; map < map_count; ++map)
        map_futures.push_back(std::async(std::launch::async, load_map, map));

    for (std::uint16_t map = 0; map < map_count; ++map) {
        const std::vector<Spawn> spawns = map_futures[map].get();
        const auto patrol_count = std::count_if(spawns.begin(), spawns.end(),
                                                [](const Spawn &spawn) { return spawn.path; });
        std::cout << "map " << map << ": " << spawns.size() << " spawns, " << patrol_count
                  << " on patrol\n";
    }

    apool::shared("world").execute("DROP TABLE example_spawn");
    apool::shared("world").close();
}

} // namespace

int main(int argc, char **argv) try {
    if (argc != 2)
        throw std::runtime_error("usage: startup_load mysql://user:password@host/database");
    run(argv[1]);
} catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    return 1;
}
