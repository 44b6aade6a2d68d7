// Nothing is allowed unless a rule permits it, and a forbid beats any permit.
// Add rules here or in any other *.cedar file in this folder, then run `a2a-gateway policy apply`.

@id("admins-administer")
permit (principal in Group::"admins", action in Action::"admin", resource is Gateway);

@id("anyone-reads-public-cards")
permit (principal, action == Action::"GetAgentCard", resource is Agent);

// Examples:
//
// @id("sales-may-use-pricing")
// permit (principal in Group::"sales", action, resource == Agent::"pricing");
//
// @id("sales-may-use-the-store")
// permit (principal in Group::"sales", action, resource in Agent::"store");
