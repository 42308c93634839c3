// Registered statements, and jobs made of statements.

#ifndef ASYNCPOOL_JOB_HPP
#define ASYNCPOOL_JOB_HPP

#include "parameters.hpp"

#include <cstring>

namespace apool {

/// Identifies a queued job for Pool::cancel(). Never 0.
using JobId = std::uint64_t;

/// SQL that the server has validated, from Pool::prepare(). It is accepted wherever SQL text is.
class Statement {
public:
    Statement() = default;
    /// Takes ownership of a C handle.
    explicit Statement(asyncpool_statement *statement) noexcept : handle_(statement) {}

    std::size_t param_count() const noexcept { return pool_statement_param_count(raw()); }
    asyncpool_statement *raw() const noexcept { return handle_.get(); }

private:
    detail::Handle<asyncpool_statement, pool_statement_free> handle_;
};

/// A non-owning reference to SQL text or a Statement.
class Sql {
public:
    Sql(const char *text) noexcept : text_(text), size_(text ? std::strlen(text) : 0) {}
    Sql(std::string_view text) noexcept
        : text_(text.empty() ? "" : text.data()), size_(text.size()) {}
    Sql(const std::string &text) noexcept : Sql(std::string_view(text)) {}
    Sql(const Statement &statement) noexcept : statement_(&statement) {}

    /// Appends this statement to a C job.
    template <class... Params> void add_to(asyncpool_job *job, const Params &...params) const {
        std::array<Value, (0 + ... + (detail::is_named<Params> ? 2 : 1))> values{};
        [[maybe_unused]] Value *output = values.data();
        detail::ParameterBinder binder;
        try {
            (binder.write_parameter(params, output), ...);
        } catch (...) {
            // This call is rejected too, so the job cannot run without the statement.
            pool_job_add(job, "", 0, nullptr, 0);
            throw;
        }
        add_values(job, values.data(), values.size());
    }

    /// For parameters whose number is known only at run time.
    void add_to(asyncpool_job *job, const std::vector<Value> &params) const {
        add_values(job, params.data(), params.size());
    }

private:
    void add_values(asyncpool_job *job, const Value *params, std::size_t count) const {
        detail::check(statement_ ? pool_job_add_statement(job, statement_->raw(), params, count)
                                 : pool_job_add(job, text_, size_, params, count));
    }

    const char *text_ = nullptr;
    std::size_t size_ = 0;
    const Statement *statement_ = nullptr;
};

namespace detail {
class JobRef;
}

/// Statements that run in order and complete together, each with its own outcome.
///
/// Submitting or running a job removes its statements and keeps its settings, so a reused job is
/// still a transaction and still has its keys.
class Job {
public:
    Job() : handle_(pool_job_new()) {}

    template <class... Params> explicit Job(Sql sql, const Params &...params) : Job() {
        add(sql, params...);
    }

    /// Takes ownership of a C handle.
    explicit Job(asyncpool_job *job)
        : handle_(job),
          flags_(pool_job_flags(job)), keys_{{pool_job_key(job, 0), pool_job_key(job, 1)}} {
        std::size_t length = 0;
        if (const char *text = pool_job_get_label(job, &length))
            label_.assign(text, length);
    }

    /// Appends a copy of a statement. If it is rejected, so is the whole job until clear().
    template <class... Params> Job &add(Sql sql, const Params &...params) {
        sql.add_to(raw(), params...);
        return *this;
    }

    /// Appends a schema file or a dump as one statement; see pool_job_add_script().
    Job &add_script(std::string_view script) {
        detail::check(
            pool_job_add_script(raw(), script.empty() ? "" : script.data(), script.size()));
        return *this;
    }

    /// Unless the statement added last returns or affects `row_count` rows, it fails with
    /// ASYNCPOOL_ERR_ROW_COUNT and its transaction is rolled back.
    Job &expect_rows(std::uint64_t row_count) {
        detail::check(pool_job_expect_rows(raw(), row_count));
        return *this;
    }

    /// Sets the text that identifies the job in slow query and failure entries of the log.
    Job &label(std::string text) {
        detail::check(pool_job_set_label(raw(), text.data(), text.size()));
        label_ = std::move(text);
        return *this;
    }

    /// Jobs that share a key take effect and complete in the order submitted. 0 means no key.
    Job &key(std::uint64_t first, std::uint64_t second = 0) {
        detail::check(pool_job_set_keys(raw(), first, second));
        keys_ = {{first, second}};
        return *this;
    }

    /// Sets a timeout, measured from submission. `{}` restores the pool's default.
    Job &timeout(Timeout duration) {
        detail::check(pool_job_set_timeout(raw(), duration.raw()));
        timeout_ = duration;
        return *this;
    }

    /// Prepares statements without parameters too. Large results arrive faster that way.
    Job &binary() { return add_flag(ASYNCPOOL_JOB_BINARY); }

    /// Removes the statements.
    void clear() noexcept {
        pool_job_clear(raw());
        restore_settings();
    }

    std::size_t size() const noexcept { return pool_job_size(raw()); }
    bool empty() const noexcept { return size() == 0; }
    bool is_transaction() const noexcept { return (flags_ & ASYNCPOOL_JOB_TRANSACTION) != 0; }
    std::array<std::uint64_t, 2> keys() const noexcept { return keys_; }

    const std::string &get_label() const noexcept { return label_; }

    std::optional<std::uint64_t> get_expected_rows(std::size_t index) const {
        sql(index); // Throws if `index` is out of range.
        const std::int64_t row_count = pool_job_get_expected_rows(raw(), index);
        if (row_count < 0)
            return std::nullopt;
        return static_cast<std::uint64_t>(row_count);
    }

    /// A statement's SQL, valid until the job is modified.
    std::string_view sql(std::size_t index) const {
        std::size_t length = 0;
        const char *text = pool_job_sql(raw(), index, &length);
        if (!text)
            detail::throw_last_error(ASYNCPOOL_ERR_ARGUMENT);
        return {text, length};
    }

    /// A statement's parameters, whose data is valid until the job is modified.
    std::vector<Value> params(std::size_t index) const {
        sql(index); // Throws if `index` is out of range.
        Value unused{};
        std::vector<Value> values(pool_job_params(raw(), index, &unused, 0));
        if (!values.empty())
            pool_job_params(raw(), index, values.data(), values.size());
        return values;
    }

    asyncpool_job *raw() const noexcept { return handle_.get(); }

protected:
    Job &add_flag(std::uint32_t flag) {
        detail::check(pool_job_set_flags(raw(), flags_ | flag));
        flags_ |= flag;
        return *this;
    }

private:
    friend class detail::JobRef;

    void restore_settings() noexcept {
        if (flags_ != 0)
            pool_job_set_flags(raw(), flags_);
        if (keys_[0] != 0 || keys_[1] != 0)
            pool_job_set_keys(raw(), keys_[0], keys_[1]);
        if (timeout_.raw() != 0)
            pool_job_set_timeout(raw(), timeout_.raw());
        if (!label_.empty())
            pool_job_set_label(raw(), label_.data(), label_.size());
    }

    detail::Handle<asyncpool_job, pool_job_free> handle_;
    std::uint32_t flags_ = 0;
    std::array<std::uint64_t, 2> keys_{};
    Timeout timeout_;
    std::string label_;
};

/// A job whose statements commit together or not at all.
class Transaction : public Job {
public:
    Transaction() { add_flag(ASYNCPOOL_JOB_TRANSACTION); }
};

namespace detail {

/// A reference to an lvalue or rvalue Job, for a C call that empties the job.
class JobRef {
public:
    JobRef(Job &job) noexcept : job_(job) {}
    JobRef(Job &&job) noexcept : job_(job) {}

    asyncpool_job *raw() const noexcept { return job_.raw(); }

    /// Throws if that call failed, and otherwise restores the job's settings.
    void check_submit_status(asyncpool_status status) const {
        check(status);
        job_.restore_settings();
    }

private:
    Job &job_;
};

} // namespace detail
} // namespace apool

#endif
