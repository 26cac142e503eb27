//! A caller's scope, as conditions on rows.

use landfall_core::job::MANY;
use landfall_core::rights::Scope;

use crate::backend::sql::Sql;

/// Adds an `AND` condition that keeps the rows that lie wholly within any one of `scopes`.
/// `push_one` adds the `AND` conditions of one.
pub(crate) fn push_any(sql: &mut Sql, scopes: &[Scope], push_one: impl Fn(&mut Sql, &Scope)) {
    // A lone scope's conditions stay at the top, where they can use an index.
    if let [scope] = scopes {
        return push_one(sql, scope);
    }
    sql.push(" AND (FALSE");
    for scope in scopes {
        push_one(sql.push(" OR TRUE"), scope);
    }
    sql.push(")");
}

/// Adds `AND` conditions that keep only the rows within `scope`. `table` has each row's own cluster
/// and namespace. `others` is a subquery, aliased `o`, for the other namespaces that the row
/// touches.
pub(crate) fn push_scope(sql: &mut Sql, scope: &Scope, table: &'static str, others: &'static str) {
    if let Some(clusters) = &scope.clusters {
        push_is_in(sql.push(" AND "), table, clusters);
    }
    push_namespace_scope(sql, scope, table, others);
}

pub(crate) fn push_is_in(sql: &mut Sql, table: &'static str, clusters: &[String]) {
    sql.push("(FALSE");
    for cluster in clusters {
        sql.push(format_args!(" OR {table}.cluster = ")).push_bind(cluster);
    }
    sql.push(")");
}

pub(crate) fn push_namespace_scope(
    sql: &mut Sql,
    scope: &Scope,
    table: &'static str,
    others: &'static str,
) {
    let Some(patterns) = &scope.namespaces else { return };
    let push_allowed = |sql: &mut Sql, table: &str| {
        sql.push(format_args!("({table}.namespace <> '' AND (FALSE"));
        // The configuration allows no `%` or `_` in a pattern.
        patterns.iter().for_each(|pattern| {
            _ = sql
                .push(format_args!(" OR {table}.namespace LIKE "))
                .push_bind(&pattern.replace('*', "%"))
        });
        sql.push("))");
    };
    // A job for several releases has only the other namespaces.
    push_allowed(sql.push(format_args!(" AND ({table}.namespace = '{MANY}' OR ")), table);
    sql.push(")");
    push_allowed(sql.push(format_args!(" AND NOT EXISTS ({others} AND NOT ")), "o");
    sql.push(")");
}
