// A main loop that never waits for the database: a login is one batch, a save is one transaction.
// Both carry the player's id as their key, so a login always sees the save before it, although
// four workers run in parallel.
//
//   c++ -std=c++17 login_save.cpp -lasyncpool && ./a.out mysql://user:password@host/db
//
// It creates the tables example_player and example_item, and drops them at the end.

#include "asyncpool.hpp"

#include <functional>
#include <iostream>
#include <list>
#include <thread>

namespace {

class Session {
public:
    Session(apool::Pool &db, std::uint32_t id) : db_(db), owner_(db), id_(id) {
        apool::Job login;
        login.add("SELECT name, gold FROM example_player WHERE id = ?", id);
        login.add("SELECT name FROM example_item WHERE player = ? ORDER BY slot", id);
        owner_.submit(login.key(id), [this](apool::Result &result) { enter_world(result); });
    }
    Session(const Session &) = delete;
    Session &operator=(const Session &) = delete;

    bool in_world() const { return in_world_; }

    void loot(std::string item, std::uint32_t gold) {
        items_.push_back(std::move(item));
        gold_ += gold;
    }

    void save() const {
        apool::Transaction save;
        save.add("UPDATE example_player SET gold = ? WHERE id = ?", gold_, id_);
        save.add("DELETE FROM example_item WHERE player = ?", id_);
        for (std::size_t slot = 0; slot < items_.size(); ++slot)
            save.add("INSERT INTO example_item VALUES (?, ?, ?)", id_, slot, items_[slot]);
        db_.submit(save.key(id_));
    }

    void print() const {
        std::cout << name_ << " has " << gold_ << " gold and " << items_.size() << " items\n";
    }

private:
    void enter_world(apool::Result &result) {
        std::tie(name_, gold_) = result.seek(0).one<std::string, std::uint32_t>();
        for (const std::string_view item : result.seek(1).rows<std::string_view>())
            items_.emplace_back(item);
        in_world_ = true;
    }

    apool::Pool &db_;
    apool::Owner owner_; // Drops the login's callback if the player leaves before it arrives.
    std::uint32_t id_;
    std::string name_;
    std::uint32_t gold_ = 0;
    std::vector<std::string> items_;
    bool in_world_ = false;
};

void run_login_round(apool::Pool &db) {
    std::list<Session> sessions;
    for (const std::uint32_t id : {1u, 2u, 3u})
        sessions.emplace_back(db, id);
    sessions.pop_back(); // This one disconnects during the login.

    while (!std::all_of(sessions.begin(), sessions.end(), std::mem_fn(&Session::in_world))) {
        db.poll(std::chrono::milliseconds(2));
        std::this_thread::sleep_for(std::chrono::milliseconds(10)); // The rest of the frame.
    }

    for (Session &session : sessions) {
        session.print();
        session.loot("wolf pelt", 25);
        session.save();
    }
}

void run(const char *url) {
    apool::Pool db(apool::Options(url).set("workers", 4));
    db.on_log([](const apool::LogEntry &entry) { std::cerr << entry.message << '\n'; });
    db.execute("CREATE TABLE example_player (id INT PRIMARY KEY, name TEXT, gold INT UNSIGNED)");
    db.execute("CREATE TABLE example_item (player INT, slot INT, name TEXT, "
               "PRIMARY KEY (player, slot))");
    db.execute("INSERT INTO example_player VALUES (1, 'mage', 0), (2, 'rogue', 100), "
               "(3, 'druid', 7)");

    for (int round = 0; round < 3; ++round)
        run_login_round(db);

    // Blocking calls are not ordered with the queue; a job with both keys waits for both saves.
    db.future(apool::Job("DROP TABLE example_player, example_item").key(1, 2)).get();
    db.close();
}

} // namespace

int main(int argc, char **argv) try {
    if (argc != 2)
        throw std::runtime_error("usage: login_save mysql://user:password@host/database");
    run(argv[1]);
} catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    return 1;
}
