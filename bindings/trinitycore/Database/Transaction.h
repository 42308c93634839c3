// A list of statements that is sent to the server as one job when it is committed.
#pragma once

#include "PreparedStatement.h"
#include "StringFormat.h"

#include <functional>
#include <mutex> // Game code relies on <mutex> being included here.
#include <utility>

class ASYNCPOOL_HOST_API TransactionBase {
public:
    using Statement = std::variant<std::string, std::unique_ptr<PreparedStatementBase>>;

    TransactionBase();
    TransactionBase(TransactionBase const&) = delete;
    TransactionBase& operator=(TransactionBase const&) = delete;
    virtual ~TransactionBase();

    void Append(std::string_view sql);

#ifdef ASYNCPOOL_AZEROTHCORE
    template <typename... Args>
    void Append(std::string_view format, Args&&... args) {
        Append(Acore::StringFormat(format, std::forward<Args>(args)...));
    }
#else
    template <typename... Args>
    void PAppend(Trinity::FormatString<Args...> format, Args&&... args) {
        Append(Trinity::StringFormat(format, std::forward<Args>(args)...));
    }
#endif

    /// From the playerbots fork. `callback` runs only if the transaction commits: on the calling
    /// thread for a blocking commit, and otherwise on a background thread.
    void AddAfterCommit(std::function<void()> callback);

    std::size_t GetSize() const { return _statements.size(); }
    std::vector<Statement> const& GetStatements() const { return _statements; }

protected:
    void AppendPreparedStatement(PreparedStatementBase* statement);

private:
    friend class AsyncPool::Database;

    std::vector<Statement> _statements;
    std::vector<std::function<void()>> _afterCommitCallbacks;
};

template <typename T>
class Transaction : public TransactionBase {
public:
    using TransactionBase::Append;

    /// Takes ownership of `statement`.
    void Append(PreparedStatement<T>* statement) { AppendPreparedStatement(statement); }
};

/// A pending commit. Destroying it drops the callback; the transaction still runs.
class ASYNCPOOL_HOST_API TransactionCallback {
public:
    explicit TransactionCallback(std::unique_ptr<AsyncPool::PendingJob> job);
    TransactionCallback(TransactionCallback&&) noexcept;
    TransactionCallback& operator=(TransactionCallback&&) noexcept;
    ~TransactionCallback();

    /// `callback` receives whether the transaction was committed.
    void AfterComplete(std::function<void(bool)> callback) & { _callback = std::move(callback); }

    /// Never blocks. Returns true once the commit has completed and the callback has run.
    bool InvokeIfReady();

private:
    std::unique_ptr<AsyncPool::PendingJob> _job;
    std::function<void(bool)> _callback;
};

inline bool InvokeAsyncCallbackIfReady(TransactionCallback& callback) {
    return callback.InvokeIfReady();
}
